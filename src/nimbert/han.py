"""The one definition of a Chinese character."""

import re

HAN = re.compile(r"[\u3400-\u9fff\U00020000-\U0003ffff]")
