import pytest
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.support.wait import WebDriverWait


class Tab:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url

    def open(self, path):
        self.browser.get(self.url + path)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector="body"):
        return self.all(selector)[0].text

    def click(self, element):
        self.browser.execute_script("window.left = true")
        element.click()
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
    tab.open("/sign-in")
    tab.submit(token=run.token)
    yield tab
    # A blocked style, a missing asset or an outside one would each be logged.
    assert [entry for entry in browser.get_log("browser") if "favicon" not in entry["message"]] == []


def test_signing_in_leads_back_to_the_page_and_signing_out_ends_it(tab, run):
    assert tab.browser.execute_script("return document.cookie") == ""
    tab.click(tab.all(".top button")[0])
    tab.open(f"/tasks/{run.task.id}")
    assert tab.text("h1") == "Sign in"
    tab.submit(token=f" {run.token} ")
    assert tab.text("h1") == run.marked("goal")


def test_stored_markup_and_chinese_stay_text_on_every_page(tab, run):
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
    }
    for path, places in pages.items():
        tab.open(path)
        shown = tab.text()
        assert [place for place in places if run.marked(place) not in shown] == [], path
        assert tab.all("script, main img, [onerror]") == [], path
        assert tab.browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), path


def test_a_task_can_be_seen_as_it_stood(tab, run):
    tab.click(tab.all("a.lead")[0])
    assert len(tab.all("#timeline li")) == len(run.task.history())
    assert run.marked("rule") in tab.text("#constraints")
    tab.click(tab.browser.find_element("link text", "version 2"))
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


def test_knowledge_is_searched_in_chinese(tab, run):
    tab.open("/knowledge")
    tab.submit(query="数据库的端口")
    tab.click(tab.browser.find_element("link text", run.note))
    tab.click(tab.browser.find_element("link text", "Which contexts held it"))
    assert run.contexts[0].id in tab.text("table")


def test_the_auditors_question_is_a_form(tab, run):
    tab.open("/told")
    tab.submit(agent=run.marked("admin"), rule="rule：账单")
    assert tab.text("#verdict h2") == "The rule was in its context"
    assert run.contexts[-1].id in tab.text()
    assert tab.all("script, main img") == []
