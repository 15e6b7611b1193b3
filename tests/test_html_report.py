"""The HTML report, used in headless Chromium."""

import shutil

import pytest
from sample_results import FORMAT_1, HOSTILE, HOSTILE_SHOWN, benchmarks, hostile_run, result, run_of

from opconform.harness.benchmarks import Benchmarks, Timing
from opconform.harness.results import VERDICTS, Run
from opconform.reports.files import write_reports

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

RUN = run_of(
    result(
        "exp", max_ulp=1.5, bound_share=0.5, error_curve=[[-2.0, 0.5], [1e30, 1.5]], kernel="native", library="libm"
    ),
    result("exp", "unsupported", dtype="float64", reason="no doubles"),
    result("exp", "fail", place="other", kind="accuracy", tolerances=["atol=1"]),
    result("log", "fail", failing=range(20)),
    result("log", "known", dtype="float64"),
    result("sum", "crash", family="reduction"),
    result("sum", "not_run", family="reduction", dtype="float64"),
    traits=["flushes_subnormals"],
)


@pytest.fixture(scope="module")
def context():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_context(permissions=["clipboard-read", "clipboard-write"], offline=True)


@pytest.fixture
def show(context, tmp_path):
    """Opens a run's report. Any console message, script error, alert or request for another file fails the test."""
    page, noise, address = context.new_page(), [], (tmp_path / "report.html").as_uri()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happening: noise.append(happening))
    page.on("request", lambda request: request.url.partition("#")[0] == address or noise.append(request.url))

    def open_report(run, timed=()):
        write_reports(tmp_path, run, timed)
        page.goto(address)
        return page

    yield open_report
    page.close()
    assert noise == []


def cell(page, name):
    return page.locator(f"#verdicts a[aria-label^='{name}']")


def test_the_first_screen_says_what_to_fix_and_the_rest_what_was_conceded(show):
    page = show(RUN)
    expect(page.locator(".place").first).to_contain_text("Does not conform")
    expect(page.locator(".figure").first).to_have_text("16.6% of 6 pairs pass")
    expect(page.locator("#failures .op")).to_have_text(["sum", "log", "exp"])
    expect(page.locator("#failures .op").last).to_be_in_viewport()
    for words in ("flushes_subnormals", "a slow unit", "atol=1", "native, libm"):
        expect(page.locator("#run")).to_contain_text(words)
    expect(page.locator("#errors a").first).to_have_attribute("title", "exp float32 on dev: 1.5 ULP, 50% of the bound")
    expect(page.locator("#plots figure")).to_have_count(1)


def test_filters(show):
    page = show(RUN)
    shown = page.locator("#verdicts a")
    for name, value, count in [
        ("family", "reduction", 2),
        ("verdict", "fail", 2),
        ("kind", "crash", 1),
        ("place", "other", 1),
    ]:
        page.select_option(f"[name={name}]", value)
        expect(shown).to_have_count(count)
        page.get_by_role("button", name="Clear").click()
        expect(shown).to_have_count(7)
    for text, count in [("EXP float32", 2), ("no doubles", 1), ("x = 19", 1), ("absent", 0)]:
        page.fill("[name=text]", text)
        expect(shown).to_have_count(count)


def test_a_cell_opens_has_a_link_and_copies_its_script(show):
    page = show(RUN)
    for _ in range(2):
        cell(page, "log float32").click()
        expect(page.locator("dialog .failure")).to_have_count(20)
        link = page.url
        page.get_by_role("button", name="Close").click()
        page.wait_for_url(link.partition("#")[0])
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("dialog pre").first).to_contain_text("got 1.0, want 2.0")
    page.get_by_role("button", name="Copy: Standalone reproducer").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "print(0)\n"


def test_the_keyboard_is_enough(show):
    page = show(RUN)
    page.get_by_role("button", name="Clear").focus()
    for key, name in [
        ("Tab", "exp float32 on dev"),
        ("ArrowRight", "exp float64"),
        ("ArrowDown", "log float64"),
        ("ArrowDown", "sum float64"),
    ]:
        page.keyboard.press(key)
        expect(cell(page, name)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("dialog")).to_contain_text("not run")
    page.keyboard.press("Escape")
    expect(cell(page, "sum float64")).to_be_focused()


def test_verdicts_differ_without_colour_in_light_and_dark(show):
    page = show(run_of(*(result(verdict, verdict) for verdict in VERDICTS)))
    assert len(set(page.locator("#verdicts a").all_text_contents())) == len(VERDICTS)
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_text_stays_text(show):
    timing = Timing(HOSTILE, HOSTILE, HOSTILE, HOSTILE, 1, 1, {HOSTILE: 1.0, "b": 1.0})
    page = show(hostile_run(), [Benchmarks([HOSTILE, "b"], [timing], {}, {"b": HOSTILE}, HOSTILE)])
    page.locator("a.finding").first.click()
    expect(page.locator("dialog pre").first).to_have_text(HOSTILE_SHOWN)
    expect(page.locator("#failures .op")).to_have_text(HOSTILE_SHOWN)
    expect(page.locator("img")).to_have_count(0)


def test_every_kind_is_shown_when_not_every_failure_fits(show, monkeypatch):
    monkeypatch.setattr("opconform.reports.page.FAILURE_BYTES", 1000)
    page = show(
        run_of(result("exp", "fail", failing=range(99)), result("exp", "fail", check="layout", kind="accuracy"))
    )
    cell(page, "exp").click()
    expect(page.locator("dialog section").first).to_contain_text("more are in results.json")
    expect(page.locator("dialog section").last).to_contain_text("exp/float32/layout/x=0")


def test_the_format_1_fixture_opens(show):
    page = show(Run.load(FORMAT_1))
    cell(page, "maximum float32").click()
    expect(page.locator("dialog")).to_contain_text("opconform run --place device.py")


def test_benchmarks_alone(show):
    expect(show(None, [benchmarks()]).locator(".headline")).to_contain_text("the fastest of a, b")
