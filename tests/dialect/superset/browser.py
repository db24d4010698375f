"""Drive SQL Lab in headless Chromium, and print what it showed as JSON. Needs Playwright."""

import json
import sys
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import sync_playwright

# Besides the route below: Chromium's own requests do not pass through it.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
]


def main(chromium, url, user, password, database, sql, screenshot):
    answered = set()

    def only_local(route):
        if route.request.url.startswith(f"{url}/"):
            route.continue_()
        else:
            route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        size = {"width": 1200, "height": 720}
        context = browser.new_context(viewport=size, service_workers="block", locale="en-US")
        context.set_default_timeout(240_000)
        context.route("**/*", only_local)
        context.on("response", lambda response: answered.add(urlsplit(response.url).hostname))
        page = context.new_page()

        # Not through the login page, which now and then does not respond to Enter.
        login = context.request.post(f"{url}/login/", form={"username": user, "password": password})
        assert login.url.endswith("/welcome/"), login.url

        page.goto(f"{url}/sqllab/?{urlencode({'dbid': database, 'schema': 'main', 'sql': sql})}")
        page.locator(".ace_content", has_text="SELECT").click()
        page.keyboard.press("Control+Enter")
        first_row = page.locator('.ag-center-cols-container [row-index="0"] .ag-cell')
        first_row.first.wait_for()
        cells = first_row.all_inner_texts()
        page.screenshot(path=screenshot, animations="disabled")
        browser.close()
    print(json.dumps({"cells": cells, "answered": sorted(answered - {None})}))


if __name__ == "__main__":
    main(*sys.argv[1:])
