"""The documentation site builds with no warning, stands alone, and can be searched."""

import functools
import html
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
# What to search for, and a link that must be among the first three results.
SEARCHES = {
    "PPO": "/ppo.html?h=ppo",
    "fit": "/api.html?h=fit#lightning_rl.fit",
    "gae_lambda": "/config-keys.html?h=gae_lambda#on-policy",
}


def broken_references(site):
    """The links and sources of the built pages that lead nowhere. MkDocs checks only Markdown's."""
    pages = {path: path.read_text("utf-8") for path in site.rglob("*.html")}
    del pages[site / "404.html"]  # whose links start at the server's root
    for path, text in pages.items():
        for tag, target in set(re.findall(r'<(\w+) [^>]*?(?:href|src)="([^"]*)"', text)):
            url = urlsplit(html.unescape(target))
            file = (path.parent / unquote(url.path)).resolve() if url.path else path
            has_anchor = not url.fragment or f'id="{unquote(url.fragment)}"' in pages.get(file, "")
            if tag != "a" if url.netloc else not (file.exists() and has_anchor):
                yield target


def test_a_missing_file_or_anchor_and_another_hosts_script_are_found(tmp_path):
    bad = ["b.html", "#y", "b.png", "https://example.org/a.js"]
    text = '<a href="{}"><a href="{}"><img src="{}"><script src="{}">'.format(*bad)
    good = '<a id="x" href="a.html#x"><a href="https://example.org">'
    for name in ("a.html", "404.html"):
        Path(name).write_text(text + good)
    assert sorted(broken_references(tmp_path)) == sorted(bad)


@pytest.mark.posix
def test_the_site_builds_and_its_search_finds_the_right_pages(tmp_path):
    site = tmp_path / "site"
    subprocess.run([ROOT / "scripts/docs", "build", "--site-dir", site], check=True)
    assert list(broken_references(site)) == []

    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("the rest needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    files = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            flags = ["--disable-background-networking", "--disable-quic", "--disable-gpu"]
            page = playwright.chromium.launch(executable_path=browser, args=flags).new_page()
            requests, home = [], f"http://127.0.0.1:{server.server_port}/"
            page.context.on("request", lambda request: requests.append(request.url))
            page.goto(home, timeout=120_000)
            for word, link in SEARCHES.items():
                page.fill("[name=query]", word)
                page.press("[name=query]", "End")  # the search follows key presses
                first_three = ".md-search-result__item:nth-child(-n+3)"
                found = page.locator(f'{first_three} > a[href$="{link}"]')
                expect(found.first).to_be_visible(timeout=120_000)
            assert [url for url in requests if not url.startswith((home, "data:"))] == []
        finally:
            server.shutdown()
