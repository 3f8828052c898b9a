"""The database engines, the two dialects, and the migrations."""
