import re
from urllib.parse import urlencode

import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.support.wait import WebDriverWait


class Tab:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url

    def open(self, path):
        self.browser.get(self.url + path)

    def resize(self, width):
        """A window cannot be made as narrow as a phone, but its page can."""
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)

    def follow(self, text):
        self.click(self.browser.find_element("link text", text))

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector="body"):
        return self.all(selector)[0].text

    def click(self, element):
        self.wait_for_page(element.click)

    def wait_for_page(self, leave):
        self.browser.execute_script("window.left = true")
        leave()
        # Chromium may refuse any question while it swaps documents.
        wait = WebDriverWait(self.browser, 60, poll_frequency=0.05, ignored_exceptions=[WebDriverException])
        wait.until(lambda browser: browser.execute_script("return !window.left && document.readyState == 'complete'"))

    def submit(self, **fields):
        for name, value in fields.items():
            self.all(f"[name={name}]")[0].send_keys(value)
        self.click(self.all("main form button")[0])


@pytest.fixture
def tab(browser, site, run):
    tab = Tab(browser, site.url)
    tab.resize(1280)
    tab.open("/sign-in")
    tab.submit(token=run.token)
    yield tab
    # A blocked style, a missing asset or an outside one would each be logged.
    assert [entry for entry in browser.get_log("browser") if "favicon" not in entry["message"]] == []


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_it(tab, run):
    assert tab.browser.execute_script("return document.cookie") == ""
    tab.click(tab.all(".account button")[0])
    tab.open(f"/tasks/{run.task.id}")
    assert tab.text("h1") == "Sign in"
    tab.submit(token=f" {run.token} ")
    assert tab.text("h1") == run.marked("goal")


@pytest.mark.parametrize("width", [1280, 360])
def test_every_page_fits_the_window_and_stored_markup_stays_text(tab, run, width):
    tab.resize(width)
    session, first = f"/sessions/{run.session.id}", run.contexts[0].id
    pages = {
        "/": ["goal", "admin", "tenant"],
        f"/tasks/{run.task.id}": ["criterion", "rule", "source", "reason", "step", "decision", "key", "evidence"],
        "/sessions": ["name"],
        session: ["name", "subject"],
        f"{session}/transcript": ["request", "reply"],
        f"{session}/refs/m2": ["request"],
        f"/contexts/{first}": ["goal", "prompt", "request", "数据库端口是5433"],
        f"/holdings/{run.rule}": ["rule", "admin"],
        "/knowledge": ["note"],
        f"/notes/{run.note}": ["note", "meta"],
        "/overview": ["admin", "model"],
        "/people": ["subject"],
        f"/person?{urlencode({'subject': run.marked('subject')})}": ["subject", "name", "goal", "profile"],
        f"/search?{urlencode({'q': '账单迁移'})}": ["subject", "name", "goal", "request"],
        f"/search?{urlencode({'q': run.marked('nothing')})}": [],
        f"/told?{urlencode({'agent': run.marked('admin'), 'rule': 'something else'})}": ["rule"],
    }
    for path, places in pages.items():
        tab.open(path)
        shown = tab.text()
        assert [place for place in places if run.marked(place) not in shown] == [], path
        assert tab.all("script, main img, [onerror]") == [], path
        assert tab.browser.execute_script("return document.documentElement.scrollWidth") <= width, path
        assert all(re.search(r":\d\d \S+$", time.text) for time in tab.all("time")[:2]), path  # it names its zone


def test_a_task_can_be_seen_as_it_stood(tab, run):
    tab.click(tab.all("a.lead")[0])
    assert len(tab.all("#timeline li")) == len(run.task.history())
    assert run.marked("rule") in tab.text("#constraints")
    tab.follow("version 2")
    assert tab.all("#constraints") == []
    assert "0 of 1 met" in tab.text("#criteria")


def test_the_chart_draws_each_turn_to_scale(tab, run):
    tab.open(f"/sessions/{run.session.id}")
    reports = [context.report for context in run.contexts]
    turns = tab.all(".chart .turn")
    assert len(turns) == len(reports)
    assert len(tab.all(".chart .compaction")) == sum(report.rewrite == "compaction" for report in reports) > 0
    assert len(tab.all(".chart .reused")) == sum(report.reused_tokens > 0 for report in reports) > 0
    heights = [rect.rect["height"] for rect in tab.all(".chart .zone-evidence")]
    tokens = [report.by_zone["evidence"] for report in reports if "evidence" in report.by_zone]
    assert heights == pytest.approx([count * heights[0] / tokens[0] for count in tokens], abs=2)
    tab.click(turns[3])
    assert run.contexts[3].id in tab.text(".crumbs")


def test_a_ref_in_a_context_opens_the_original(tab, run):
    tab.open(f"/contexts/{run.contexts[1].id}")
    tab.all("#omissions summary")[0].click()
    assert "offload" in tab.text("#omissions")
    link = tab.all(".zone-evidence pre a")[0]
    original = run.session.read(link.text)
    assert original not in tab.text()
    tab.click(link)
    assert tab.text("pre") == original
    assert "Role tool Tool fetch" in " ".join(tab.text(".meta").split())
    tab.follow("Back to the context")
    assert run.contexts[1].id in tab.text(".crumbs")


def test_knowledge_is_searched_in_chinese(tab, run):
    tab.open("/knowledge")
    tab.submit(query="数据库的端口")
    tab.follow(run.note)
    tab.follow("Which contexts held it")
    assert run.contexts[0].id in tab.text("table")


def test_the_auditors_question_is_a_form(tab, run):
    tab.open("/told")
    tab.submit(agent=run.marked("admin"), rule="rule：账单")
    assert tab.text("#verdict h2") == "The rule was in its context"
    assert run.contexts[-1].id in tab.text()
    assert tab.all("script, main img") == []


def test_a_reworded_rule_is_chosen_from_the_nearest(tab, run):
    tab.open("/told")
    tab.submit(agent=run.marked("admin"), rule="the rules on billing")
    tab.click(tab.all("#constraints a")[0])
    assert tab.text("#verdict h2") == "The rule was in its context"


def test_the_search_box_leads_to_a_message_its_transcript_and_its_person(tab, run):
    tab.wait_for_page(lambda: tab.all(".top [name=q]")[0].send_keys("request\n"))
    tab.click(tab.all("#messages .hit")[0])
    assert tab.text("pre") == run.marked("request")
    tab.follow("See it in the transcript")
    assert tab.text(":target pre") == run.marked("request")
    tab.click(tab.all(".meta .person")[0])
    assert run.marked("profile") in tab.text("#profile")


def test_contexts_are_stepped_through_and_a_summary_is_shown_whole(tab, run):
    at = next(i for i, context in enumerate(run.contexts) if "summary" in context.report.by_zone)
    tab.open(f"/contexts/{run.contexts[at - 1].id}")
    tab.follow("Next")
    assert run.contexts[at].id in tab.text(".crumbs")
    assert any("summary" in row.get_attribute("textContent") for row in tab.all("#difference .came"))
    tab.resize(360)
    [summary] = tab.all(".zone-summary pre")
    assert summary.value_of_css_property("max-height") == "none"
    assert summary.get_property("scrollHeight") == summary.get_property("clientHeight")
    tab.follow("Previous")
    assert run.contexts[at - 1].id in tab.text(".crumbs")


def test_the_overview_draws_what_was_sent_against_what_would_have_been(tab, run):
    tab.follow("Overview")
    total = run.memory.overview().total
    assert f"{total.whole_tokens:,}" in tab.text(".stats")
    whole, sent = (tab.all(f"#agents .{name}")[0].rect["width"] for name in ("whole", "sent"))
    assert sent / whole == pytest.approx(total.tokens / total.whole_tokens, abs=0.02)
    tab.submit(agent="nobody")
    assert "That agent was given no context" in tab.text(".empty")
