"""The journal's layout: today's tables, the migrations that lead to them, and the triggers for counts."""
