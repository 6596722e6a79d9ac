import uuid

from talk import user


def session_pages(run):
    session, context = f"/sessions/{run.session.id}", f"/contexts/{run.contexts[0].id}"
    parts = [f"{session}/transcript", f"{session}/refs/m2", f"{context}/request.json"]
    return [session, context, *parts, f"/verify/{run.session.id}"]


def other_pages(run):
    return [f"/tasks/{run.task.id}", f"/notes/{run.note}", f"/holdings/{run.rule}", f"/verify/{run.task.id}"]


def test_no_page_opens_without_a_token(visit, run):
    web = visit()
    assert web.post("/sign-in", data={"token": "tct_wrong"}).status_code == 403
    lists = ("/", "/overview", "/sessions", "/people", "/person?subject=a", "/knowledge", "/told", "/search?q=a")
    for path in (*lists, *session_pages(run), *other_pages(run)):
        assert web.get(path).headers["location"].startswith("/sign-in"), path


def test_roles_and_tenants_see_what_the_rpcs_show_them(visit, site, run):
    auditor, agent = (visit(run.memory.create_token("eve", role=role)) for role in ("auditor", "agent"))
    stranger = visit(site.operator().create_token("eve", role="admin", tenant=uuid.uuid4().hex))
    for path in session_pages(run):
        assert [web.get(path).status_code for web in (auditor, agent, stranger)] == [200, 404, 404], path
    for path in other_pages(run):
        assert [web.get(path).status_code for web in (auditor, stranger)] == [200, 404], path
    assert agent.get(f"/holdings/{run.rule}").status_code == 403
    assert agent.get("/told", params={"agent": run.marked("admin")}).status_code == 403
    assert "name：账单" not in agent.get("/sessions").text + agent.get(f"/tasks/{run.task.id}").text
    assert all("账单" not in stranger.get(path).text for path in ("/", "/sessions", "/knowledge?space=team&query=a"))
    assert auditor.get(f"/contexts/{run.contexts[0].id}/request.json").text == run.contexts[0].request_json


def test_the_cookie_is_guarded_and_is_not_the_token(visit, run):
    web = visit()
    cookie = web.post("/sign-in", data={"token": run.token}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=Strict" in cookie
    assert run.token not in cookie
    headers = web.get("/").headers
    assert "default-src 'none'" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"
    web.post("/sign-out")
    assert web.get("/", headers={"Cookie": cookie.partition(";")[0]}).status_code == 302


def test_other_hosts_sites_and_methods_are_refused(visit, run):
    web = visit(run.token)
    for path in ("/", "/sign-in", "/static/console.css"):
        assert web.get(path, headers={"Host": "rebound.example"}).status_code == 400
    assert (
        web.post("/sign-in", data={"token": run.token}, headers={"Origin": "http://other.example"}).status_code == 403
    )
    for then in ("//other.example", "/\\other.example", "http://other.example", "/\t/other.example"):
        assert web.post("/sign-in", data={"token": run.token}, params={"then": then}).headers["location"] == "/"
    assert [web.request(method, f"/tasks/{run.task.id}").status_code for method in ("POST", "DELETE")] == [405, 405]


def test_bad_arguments_get_a_page_that_says_why(visit, run):
    web, session = visit(run.token), f"/sessions/{run.session.id}"
    expected = {
        "/?status=odd": 400,
        "/?page=x": 400,
        f"/tasks/{run.task.id}?at=yesterday": 400,
        "/?agent=%00": 400,
        f"/tasks/{run.task.id}?at={10**30}": 404,
        f"{session}/refs/m999": 404,
        f"{session}/refs/m1?page=-1": 400,
        "/contexts/ctx_x_y": 404,
        "/verify/nothing": 400,
        f"{session}/refs/m3": 404,  # a context
        f"{session}/refs/m2.9": 404,
        f"{session}/refs/nothing": 404,
        f"/tasks/{run.task.id}?context=ctx_x_1": 404,
        "/overview?first=3/4/2027": 400,
        "/overview?first=2027-02-01&last=2027-01-01": 400,
        "/overview?last=9999-12-31": 400,
        "/person": 400,
        "/people?page=x": 400,
        "/people?name=%00": 400,
        "/search?q=%00": 400,
        f"/search?q={'a' * 501}": 400,
        "/nowhere": 404,
    }
    assert {path: web.get(path).status_code for path in expected} == expected
    assert "year first" in web.get("/told?agent=a&at=3/4/2027").text


def test_long_and_empty_lists_have_their_pages(visit, site):
    token = site.operator().create_token("admin", role="admin", tenant=uuid.uuid4().hex)
    web, session = visit(token), site.client(token).session("long")
    assert all(web.get(path).status_code == 200 for path in ("/", "/knowledge", "/told", f"/sessions/{session.id}"))
    session.append([user(f"line {n} \ud800") for n in range(130)])
    first = web.get(f"/sessions/{session.id}/transcript").text
    second = web.get(first.partition('rel="next" href="')[2].partition('"')[0]).text
    assert (first.count("<article"), second.count("<article")) == (100, 30)
    assert "line 0" in web.get(f"/sessions/{session.id}/refs/m1").text


def test_a_revoked_token_stops_at_once(visit, run):
    web = visit(run.memory.create_token("brief", role="auditor"))
    assert web.get("/").status_code == 200
    run.memory.revoke_token(next(token for token in run.memory.tokens() if token.agent == "brief"))
    assert "is revoked; ask an admin for a new one." in web.get("/", follow_redirects=True).text


def test_what_is_erased_shows_as_a_tombstone(visit, site):
    token = site.operator().create_token("admin", role="admin", tenant=uuid.uuid4().hex)
    web, memory = visit(token), site.client(token)
    task = memory.create_task("Secret goal", subject="Secret person")
    rule, session = task.add_constraint("Secret rule"), memory.session("Secret name", task=task)
    context = session.assemble([user("Secret request")], budget=1000)
    memory.erase(subject="Secret person")
    sessions = ["/sessions", f"/sessions/{session.id}", f"/sessions/{session.id}/transcript", f"/contexts/{context.id}"]
    for path in ("/", f"/tasks/{task.id}", f"/holdings/{rule}", f"/told?agent=admin&rule={rule}", *sessions):
        page = web.get(path)
        assert (page.status_code, "erased" in page.text, "Secret" in page.text) == (200, True, False), path
    assert "The chain is sound" in web.get(f"/verify/{session.id}").text
