"""The Celery tasks, and the ordinary code behind them: delivery, its retry policy, and reads."""
