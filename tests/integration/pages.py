"""Reports as a browser shows them."""

import json
import re

HOSTILE = "</script><img src=x onerror=alert(1)><!--\"'&lt;\u2028{{data}}${x}\\"
PAGE_DATA = re.compile(r'<script id="data"[^>]*>(.*?)</script>')


def open_page(browser, path, **view):
    page = browser.open(path, **view)
    assert not re.search(r"undefined|null|Infinity|NaN(?! or infinity)", page.text("main > :not(#setup)"))
    return page


def page_data(path):
    return json.loads(PAGE_DATA.search(path.read_text())[1])


def number(text):
    return float(re.search(r"-?[\d,.]+(e[-+]\d+)?", text)[0].replace(",", ""))
