"""These tests need Pillow. Without it they are not collected."""

import importlib.util

collect_ignore_glob = [] if importlib.util.find_spec("PIL") else ["test_*.py"]
