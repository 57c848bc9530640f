"""What a report says."""

import html
import re


def words(path):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", path.read_text().partition("<body>")[2])).split())
