"""Opens pages in headless Chromium, which reaches no host."""

import contextlib
import json
import shutil

import pytest

REASON = "needs Chromium: run launch/install.sh browser"
FLAGS = [
    "--headless=new",
    "--no-sandbox",  # It refuses root otherwise.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
]


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path, width=1200, height=900, scheme="light"):
        """Fails if the page logs anything, or asks for anything but itself."""
        send = self.driver.execute_cdp_cmd
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        send("Emulation.setDeviceMetricsOverride", size)
        send("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        self.driver.get_log("performance")
        self.driver.get(path.as_uri())
        messages = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        asked = [message["params"] for message in messages if message["method"] == "Network.requestWillBeSent"]
        requests = {request["request"]["url"] for request in asked if request["documentURL"] == path.as_uri()}
        assert {url for url in requests if not url.startswith("data:")} == {path.as_uri()}
        self.assert_quiet()
        return self

    def assert_quiet(self):
        assert self.driver.get_log("browser") == []

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)", selector)

    def text(self, selector="main"):
        return "\n".join(self.texts(selector))

    def rows(self, table):
        """The cells of a table's body, as text."""
        cells = "[...row.cells].map(cell => cell.textContent)"
        return self.run(f"return [...document.querySelectorAll(arguments[0])].map(row => {cells})", f"{table} tbody tr")

    def hover(self, selector, x=0.5, y=0.5):
        """The lines of the tip, with the pointer at these fractions of the first match."""
        script = """const node = document.querySelector(arguments[0]);
            node.scrollIntoView({block: "center"});
            const box = node.getBoundingClientRect();
            return {x: box.x + arguments[1] * box.width, y: box.y + arguments[2] * box.height};"""
        place = self.run(script, selector, x, y)
        self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", **place})
        self.assert_quiet()
        return self.texts("#tip:not([hidden]) > *")


@contextlib.contextmanager
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver", reason=REASON)
    service = pytest.importorskip("selenium.webdriver.chrome.service", reason=REASON)
    if not (program := shutil.which("chromedriver")):
        pytest.skip(REASON)
    options = webdriver.ChromeOptions()
    for flag in FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    options.ignore_local_proxy_environment_variables()
    with webdriver.Chrome(service=service.Service(program), options=options) as driver:
        yield Browser(driver)
