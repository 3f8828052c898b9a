"""Sentences with which a model is measured when it is loaded. No two are on the same subject."""

STATEMENTS = (
    "My grandmother grows tomatoes in her garden.",
    "The train to the airport leaves at seven in the morning.",
    "This function returns an error when the file is missing.",
    "The bank raised its interest rate again last month.",
    "He broke his arm while playing football.",
    "The orchestra played a long and sad symphony.",
    "Whales breathe air and feed their young with milk.",
    "The judge postponed the trial until spring.",
)
QUESTIONS = (
    "Which vegetables grow well at home?",
    "When does the first train go?",
    "Why does my code raise an exception?",
    "Is a loan more expensive now?",
    "How did he get injured?",
    "What music was at the concert?",
    "Are dolphins mammals?",
    "What happened in court?",
)
"""Each is on the subject of the statement in the same place."""

TRANSLATIONS = (
    (
        "Моя бабушка выращивает помидоры в своём саду.",
        "Поезд в аэропорт отправляется в семь утра.",
        "Эта функция возвращает ошибку, когда файла нет.",
        "В прошлом месяце банк снова повысил процентную ставку.",
    ),
    (
        "我奶奶在她的花园里种西红柿。",
        "去机场的火车早上七点出发。",
        "文件不存在时，这个函数会返回错误。",
        "银行上个月又提高了利率。",
    ),
)
"""The first statements in Russian and in Chinese."""
