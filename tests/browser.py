"""Opening pages in headless Chromium, and what must hold of every one."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

MARKUP = """=<img src=x onerror="document.title='run'"><b>x"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
WIDTHS = (320, 360, 412, 600, 705, 768, 1024, 1089, 1280, 1920)

# A wide table may scroll within its own box, and an enlarged photograph within the viewer.
OVERFLOWING = """() => {
  const exempt = ".scroll, .scroll *, .stage, .stage *, .photo, .photo *, select, select *, input, svg *";
  const elements = [...document.querySelectorAll("html, body *")].filter((element) => !element.matches(exempt));
  const spills = (element) => element.clientWidth && element.scrollWidth > element.clientWidth + 1;
  return elements.filter(spills).map((element) => element.cloneNode().outerHTML.slice(0, 100));
}"""
LOW_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => (value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
  const ground = (element) => {
    const colour = channels(getComputedStyle(element).backgroundColor);
    return colour[3] === 0 ? ground(element.parentElement) : colour;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const isFaint = (element) => {
    const pair = [luminance(channels(getComputedStyle(element).color)), luminance(ground(element))];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05) < 4.5;
  };
  const texts = [...document.querySelectorAll("body *")].filter((element) => element.checkVisibility());
  return texts.filter(hasText).filter(isFaint).map((element) => element.textContent);
}"""


@contextmanager
def chromium(executable):
    """Yield `visit`, which opens a page and fails if it logs an error or asks for a file outside `beside`."""

    @contextmanager
    def visit(path, width=1280, beside=None, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        trouble = []

        def check_request(request):
            is_beside = beside and request.url.startswith(beside.as_uri())
            if request.url != path.as_uri() and not is_beside:
                trouble.append(request.url)

        page.on("request", check_request)
        page.on("console", lambda message: "ERR_FILE_NOT_FOUND" in message.text or trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert page.title() != "run"
        assert not trouble
        page.close()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield visit


def check_layout(page):
    """Fail if anything overflows at any width, with every section open, or if any text is too faint to read."""
    page.evaluate("document.querySelectorAll('details').forEach((details) => (details.open = true))")
    page.add_style_tag(content="* { content-visibility: visible !important }")
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(OVERFLOWING) == [], width
    assert page.evaluate(LOW_CONTRAST) == []
