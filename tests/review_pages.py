"""Graders in Chromium, and the steps by which they work through the review app."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

from browser import QUIET
from playwright.sync_api import Page, expect, sync_playwright

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
FETCHED = """(path) => new Promise((resolve, reject) => {
  const check = (list) => list.getEntries().some((entry) => entry.name.endsWith(path)) && resolve();
  new PerformanceObserver(check).observe({ type: "resource", buffered: true });
  setTimeout(() => reject(new Error(`${path} was not fetched`)), 20000);
})"""


@dataclass
class Grader:
    page: Page
    url: str

    @property
    def eye(self):
        """The eye that the next key grades."""
        return self.page.locator(".eye[aria-current=true]")

    def look_at(self, queue):
        """Show a queue's list, and return its rows."""
        self.page.goto(f"{self.url}/review/tables")  # so that the list is asked for anew
        self.page.locator(f"[data-queue={queue}]").click()
        expect(self.page.locator("#rows")).to_have_attribute("aria-busy", "false")
        return self.page.locator("#rows a")

    def start(self, queue, title=None):
        """Open a queue's first visit, or the one whose row has `title`, such as "Patient 7"."""
        rows = self.look_at(queue)
        (rows.filter(has=self.page.get_by_text(title, exact=True)) if title else self.page.locator("#start")).click()
        self.wait_for_eye()

    def find(self, patient):
        """Open the history of a patient's last visit."""
        self.look_at("history")
        self.page.get_by_role("searchbox").fill(patient)
        with self.page.expect_response("**/review/list"):
            self.page.keyboard.press("Enter")
        expect(self.page.locator("#rows")).to_have_attribute("aria-busy", "false")
        self.page.locator("#rows a").first.click()
        self.wait_for_eye()

    def wait_for_eye(self):
        expect(self.eye.locator("img")).to_be_visible()

    def chosen(self):
        return self.page.locator("#choices :checked").evaluate_all("(boxes) => boxes.map((box) => box.value)")

    def grade(self, *labels):
        """Give the present eye just these labels, or without any confirm those that are chosen."""
        self.wait_for_eye()
        if labels:
            self.page.keyboard.press("u")  # which clears the others
        for label in labels:
            if label != "ungradable":
                self.page.locator(f"#choices input[value='{label}']").check()
        self.page.keyboard.press("Enter")

    def swipe(self, x, y, directions):
        """Move a finger quickly from 40 to 120 px away in each direction: two of them pinch, and one flicks."""
        touches = self.page.context.new_cdp_session(self.page)
        steps = ("touchStart", 40), ("touchMove", 80), ("touchMove", 120), ("touchEnd", 0)
        start = time.time()
        for frame, (kind, distance) in enumerate(steps):
            points = [{"x": x + side * distance, "y": y, "id": side + 1} for side in directions if distance]
            event = {"type": kind, "touchPoints": points, "timestamp": start + frame / 60}
            touches.send("Input.dispatchTouchEvent", event)

    def wait_until_fetched(self, *photographs):
        for photograph in photographs:
            self.page.evaluate(FETCHED, f"/review/photographs/{photograph}")

    def wait_until_saved(self):
        expect(self.page.locator("#saved")).to_have_text("All saved", timeout=20_000)

    def expect_title(self, title):
        expect(self.page.locator("#visit-title")).to_have_text(title)

    def expect_end(self):
        expect(self.page.locator("#nothing")).to_have_text("Nothing more waits for you here.")
        self.wait_until_saved()


@contextmanager
def graders(executable):
    """Yield `sign_in`, which gives a grader a browser of their own.

    It fails at the end if a page has logged an error other than a lost connection, or has asked another server.
    """
    trouble = []

    def sign_in(url, name, device=DESKTOP):
        page = browser.new_context(**device).new_page()
        page.on("request", lambda request: request.url.startswith(url) or trouble.append(request.url))
        page.on("console", lambda message: "net::ERR_" in message.text or trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(url)
        page.locator("#name").fill(name)
        page.keyboard.press("Enter")
        page.wait_for_url("**/review")
        return Grader(page, url)

    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield sign_in
    assert not trouble
