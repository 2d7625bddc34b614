"""report.html, in a real browser."""

from pathlib import Path

from models import chain, save
from playwright.sync_api import sync_playwright
from running import cli, program, stand_in

ODD = "</text></svg></pre><img src=x.png onerror=alert(1)><script>alert(2)</script>"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]


def test_the_page_is_self_contained_and_shows_odd_names_as_text(monkeypatch):
    executable = program("chromium", "chromium-browser", "google-chrome")
    model = chain()
    model.graph.node[2].name = model.graph.node[1].name = ODD
    model.graph.node[1].name += "!"
    oracle = stand_in(f"print({ODD!r})\nif has('Sigmoid', 'Abs'): segfault()\nif has('Abs'): os.abort()")
    cli(save(model), "--oracle", oracle, "--keep-names")
    monkeypatch.delenv("TMPDIR")  # too long for the browser's socket
    address, events = Path("model.repro/report.html").absolute().as_uri(), []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable, args=FLAGS) as browser:
        page = browser.new_page(viewport={"width": 420, "height": 800})
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(address)
        assert page.locator("img, script").count() == 0
        assert page.locator("svg.graph .node .title").all_text_contents() == ["Sigmoid", "Abs"]
        assert page.locator(".mark").count() == page.locator(".curve").count() == 2
        assert all(curve.bounding_box()["height"] > 0 for curve in page.locator(".curve").all())
        text = page.inner_text("body")
        assert all(part in text for part in (ODD, f"Neg {ODD}!", "Tanh step_4", "SIGABRT", "passes", "8 → 2"))
        log = page.locator("details", has_text="The end of the log")
        log.locator("summary").click()
        assert log.locator("pre").inner_text() == ODD
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert events == [address]
