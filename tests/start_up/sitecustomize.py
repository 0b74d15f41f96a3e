"""Python runs this file as each subprocess of the tests starts, because `conftest.py` puts its folder on the path."""

import gc

# With the usual threshold, searching for garbage takes a seventh of the time that importing torch and DeepSpeed does.
gc.set_threshold(100_000)
