"""The labelling page: its server's refusals, and the page in a real browser."""

import csv
import json
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

import vda_dist
from tests.servers import Running
from tests.support import ROOT, VDA
from tests.web.serving import Client, recording, remuxed, running, until
from vda_dist.inference.labelling.next_step import NextStep
from vda_dist.inference.labelling.task import LabellingTask
from vda_dist.web.labelling.app import create_labelling_app
from vda_dist.web.labelling.tokens import PageTokens

JSON = {"Content_Type": "application/json"}
PLAYED = "const v = document.querySelector('video'); return v.currentTime > 0 && v.videoWidth > 0 && v.duration"


@contextmanager
def page_of(task, is_review=False, tokens=None):
    tokens = tokens or PageTokens()
    app = create_labelling_app(task, NextStep(lambda: "vda train", ["<i>A note."]), tokens, is_review)
    with running(app) as client:
        yield Client(client.port, tokens.token)


def open_page(browser, client):
    browser.get(f"http://127.0.0.1:{client.port}/#{client.token}")


def printed_address(server):
    return server.until(lambda: re.search(r"http://127\.0\.0\.1:(\d+)/#\w+(?= )", server.output))


def labels(file):
    with open(file, newline="") as text:
        return [row["label"] for row in csv.DictReader(text)]


def shows(browser, element, words):
    return until(lambda: words in browser.find_element(By.ID, element).text)


def press(browser, keys, then):
    """Presses the keys, and waits until the page counts `then`."""
    ActionChains(browser).send_keys(keys).perform()
    shows(browser, "count", then)


def test_other_sites_and_other_videos_are_refused(finished_run, videos, tmp_path):
    file = tmp_path / "labels.csv"
    task = vda_dist.label(finished_run, videos / "target", file, 2)
    item, body = f"/items/{task.items()[0].id}", json.dumps({"label": "up"})
    with page_of(task) as client:
        assert client.ask(item, body, Origin="https://example.com", **JSON).status == 403
        assert client.ask(item, body, Origin="null", **JSON).status == 403
        assert client.ask(item, body, Content_Type="text/plain").status == 422
        for path in ("/", "/state", f"{item}/video"):
            assert client.ask(path, Host=f"example.com:{client.port}").status == 403
        assert "frame-ancestors 'none'" in client.ask("/").headers["Content-Security-Policy"]
        assert client.ask("/state").headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert client.ask(item, json.dumps({"label": "upp"}), **JSON).refuses(422, "Did you mean 'up'")
        assert labels(file) == ["", ""]

        assert client.ask(item, body, **JSON).status == 200
        assert client.ask(item, json.dumps({"label": "down"}), **JSON).refuses(409, "labelled 'up' meanwhile")
        assert labels(file) == ["up", ""]

        with open(file, "a") as text:
            text.write(f"{min((videos / 'source').rglob('*.mp4'))},\n")
        assert len(client.ask("/state").json["items"]) == 2
        assert client.ask("/items/..%2Flabels.csv/video").status == client.ask("/items/0/video").status == 404
        assert client.ask("/recordings").status == 404


@pytest.fixture
def review(finished_run, tmp_path):
    """Three alarms in a recording of 40 seconds that no browser plays, and a second recording."""
    (folder := tmp_path / "night").mkdir()
    (folder / "<b>a.avi").write_bytes(
        remuxed(recording(*[None] * 10, 0, 1, *[None] * 22, 2, 3, *[None] * 4), "avi", "mpeg4")
    )
    (folder / "b.mp4").write_bytes(recording(0, 1))
    rows = "<b>a.avi,up,0.9,10,12\n<b>a.avi,left,0.8,0,2\nb.mp4,down,0.7,0,2\n"
    (tmp_path / "events.csv").write_text(f"path,label,confidence,start,end\n{rows}")
    return vda_dist.label(finished_run, folder, tmp_path / "labels.csv", events=tmp_path / "events.csv")


def test_nothing_is_shown_or_changed_without_the_token(review):
    item = f"/items/{review.items()[0].id}"
    event = {"path": "b.mp4", "start": 0, "end": 1, "label": "up"}
    read = ["/state", f"{item}/video", "/recordings"]
    read += [f"/recordings/{route}?{urlencode(event)}" for route in ("extent", "video")]
    tokens = PageTokens()
    with page_of(review, is_review=True, tokens=tokens) as client:
        for other in (Client(client.port), Client(client.port, PageTokens().token)):
            assert {other.ask(path).status for path in read} == {401}
            for path in (item, "/items", f"{item}/removal"):
                assert other.ask(path, json.dumps(event), **JSON).status == 401
        assert tokens.token not in other.ask("/").text

        assert other.ask(PageTokens().ticket_path).status == 403
        assert other.ask(tokens.ticket_path).headers["Location"] == f"/#{tokens.token}"
        assert other.ask(tokens.ticket_path).refuses(403, "only once")
    assert [item.label for item in review.items()] == ["", "", ""]


def test_a_review_serves_only_short_pieces_of_its_own_recordings(review, videos):
    other = min((videos / "source").rglob("*.mp4"))
    with page_of(review, is_review=True) as client:
        assert client.ask("/recordings").json == ["<b>a.avi", "b.mp4"]
        for path in (str(other), "../events.csv", ""):
            event = {"path": path, "start": 0, "end": 1, "label": "up"}
            for route in ("extent", "video"):
                assert client.ask(f"/recordings/{route}?{urlencode(event)}").refuses(422, "is not one of the videos")
            assert client.ask("/items", json.dumps(event), **JSON).refuses(422, "is not one of the videos")
        for times in ("start=0&end=31", "start=1&end=1", "start=nan&end=1", "start=20&end=22"):
            assert client.ask(f"/recordings/video?path=b.mp4&{times}").status == 422
        assert client.ask("/recordings", Origin="https://example.com").status == 403
    assert len(review.items()) == 3


@pytest.mark.slow
def test_labelling_goes_on_after_a_kill(browser, finished_run, tmp_path):
    (folder := tmp_path / "night").mkdir()
    idle = [None] * 14
    content = remuxed(recording(0, 1, *idle, 2, 3, *idle, 1, 2, 3, 0), "avi", "mpeg4")  # No browser plays this.
    (folder / "<b>a.avi").write_bytes(content)
    file = tmp_path / "labels.csv"
    command = [*VDA, "label", finished_run, folder, "--count", "4", "--output", file, "--port"]
    classes = vda_dist.load(finished_run).classes

    with Running([*command, "0"], tmp_path / "first.log", cwd=ROOT) as server:
        address = printed_address(server)
        assert {each.laddr.ip for each in server.process.net_connections()} == {"127.0.0.1"}
        browser.get(address[0])
        shows(browser, "name", "1 of 4: <b>a.avi, from 0:")
        assert until(lambda: browser.execute_script(PLAYED)) == pytest.approx(2, abs=0.1)
        guess = browser.find_element(By.ID, "guessed").text
        press(browser, Keys.ENTER, "1 labelled, 0 skipped, 3 to go")
        press(browser, "n", "2 labelled")
        assert labels(file) == [guess, "none of these", "", ""]
        press(browser, "u", "1 labelled")
        press(browser, "s", "1 labelled, 1 skipped, 2 to go")
        until(lambda: browser.execute_script(PLAYED))
        assert browser.get_log("browser") == []
        server.process.kill()
        server.process.wait()
        ActionChains(browser).send_keys("2").perform()
        shows(browser, "status", "Not saved. The server does not answer")
        assert labels(file) == [guess, "", "", ""]

    with Running([*command, address[1]], tmp_path / "second.log", cwd=ROOT) as server:
        server.until(lambda: "1 labelled and 1 skipped. Label them at" in server.output)
        ActionChains(browser).send_keys("2").perform()  # On the page that has stayed open
        shows(browser, "status", "Not saved. This address has no token, or that of an earlier command")
        browser.get(printed_address(server)[0])
        until(lambda: browser.execute_script("return document.getElementById('status')?.textContent === ''"))
        shows(browser, "name", "3 of 4")
        press(browser, "2", "2 labelled")
        browser.refresh()
        shows(browser, "name", "4 of 4")
        until(lambda: browser.execute_script(PLAYED))
        press(browser, "4", "3 labelled, 1 skipped, 0 to go")
        shows(browser, "command", f"target_labels={file}")
        server.process.terminate()
        assert "3 labelled and 1 skipped. To train" in server.ends_with(0) and "Traceback" not in server.output
    assert labels(file) == [guess, "", classes[1], classes[3]]


@pytest.mark.slow
def test_many_classes_a_damaged_video_a_failed_save_and_a_second_tab(browser, finished_run, videos, tmp_path):
    folder, file = shutil.copytree(videos / "target", tmp_path / "night"), tmp_path / "labels.csv"
    chosen = vda_dist.label(finished_run, folder, file, 4)
    classes = [*(f"<img src=x> {number}" for number in range(39)), "=last"]
    task = LabellingTask(chosen.file, chosen.catalogue, classes)
    (folder / task.items()[0].path).write_bytes(b"")
    with page_of(task) as client:
        open_page(browser, client)
        shows(browser, "unplayable", "the file is empty")
        shows(browser, "classes", "<img src=x> 0")
        assert browser.find_elements(By.TAG_NAME, "img") == []
        press(browser, "b", "1 labelled")
        press(browser, f"/LAS{Keys.ENTER}", "2 labelled")

        task.answer(task.items()[2], classes[5])
        press(browser, "1", "3 labelled")
        shows(browser, "status", "That answer is kept")

        ActionChains(browser).send_keys(Keys.ARROW_RIGHT).perform()
        shows(browser, "name", "4 of 4")
        (lock := tmp_path / ".labels.csv.lock").unlink()
        lock.mkdir()  # No lock can be taken now, and so nothing can be saved.
        ActionChains(browser).send_keys("1").perform()
        shows(browser, "status", "Not saved. [Errno")
        lock.rmdir()
        press(browser, "1", "4 labelled")
    assert [item.label for item in task.items()] == [classes[11], "=last", classes[5], classes[0]]


def appears(browser, name):
    """Waits until the page shows the picture of the item with that name."""
    shows(browser, "name", name)
    until(lambda: browser.execute_script(PLAYED))


@pytest.mark.slow
def test_alarms_are_reviewed_and_a_missed_event_is_added_by_keyboard(browser, review):
    def type_keys(*keys):
        ActionChains(browser).send_keys(*keys).perform()

    def answers():
        return [(item.label, item.span.start, item.span.end) for item in review.items()]

    with page_of(review, is_review=True) as client:
        browser.get_log("browser")
        open_page(browser, client)
        appears(browser, "1 of 3: <b>a.avi, from 0:10.0 to 0:12.0")
        assert browser.execute_script(PLAYED) == pytest.approx(3 + 2 + 3, abs=0.1)
        assert browser.find_element(By.ID, "marked").get_attribute("style") == "left: 37.5%; width: 25%;"
        type_keys("k", "j")
        shows(browser, "time", "0:07.0")
        assert not browser.find_element(By.ID, "badge").is_displayed()
        type_keys("....")
        shows(browser, "badge", "Alarm")

        press(browser, "r", "1 labelled")
        appears(browser, "2 of 3")
        press(browser, "w", "2 labelled")
        assert answers() == [("up", 10, 12), ("none of these", 0, 2), ("", 0, 2)]
        press(browser, "u", "1 labelled")
        appears(browser, "2 of 3")
        press(browser, f"cr{Keys.ENTER}", "2 labelled")  # In the list of classes, R chooses "right".
        assert answers()[1] == ("right", 0, 2)

        appears(browser, "3 of 3")
        type_keys("k", "m")
        shows(browser, "time", "/ 0:02.0")
        browser.find_element(By.ID, "recording").send_keys(Keys.ARROW_UP, Keys.ESCAPE)
        shows(browser, "time", "0:00.0 / 0:40.0")
        browser.find_element(By.ID, "go-to").send_keys("0:29", Keys.ENTER)
        type_keys("k")
        slider = browser.find_element(By.ID, "slider")
        until(lambda: float(slider.get_attribute("value")) > 30.5)  # It has played on into the next piece.
        type_keys("l")
        shows(browser, "pause", "Play")
        browser.find_element(By.ID, "go-to").send_keys(Keys.BACKSPACE * 4, "34", Keys.ENTER)
        until(lambda: browser.execute_script("return video.readyState > 1 && video.currentTime") == 4)
        type_keys("i..o")
        browser.find_element(By.ID, "missed-class").send_keys("d", Keys.ESCAPE)
        press(browser, "a", "3 labelled")
        assert answers()[3:] == [("down", 34, 36)]
        type_keys(Keys.ESCAPE)
        press(browser, "u", "2 labelled")
        assert len(answers()) == 3

        appears(browser, "3 of 3")
        press(browser, "s", "2 labelled, 1 skipped, 0 to go")
        shows(browser, "end", "<i>A note.")
        assert browser.find_elements(By.CSS_SELECTOR, "b, i") == [] and browser.get_log("browser") == []


@pytest.mark.slow
def test_on_a_phone_the_answers_stay_in_place_and_a_double_click_gives_one(browser, review):
    phone = {"width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        with page_of(review, is_review=True) as client:
            open_page(browser, client)
            appears(browser, "1 of 3")
            wrong = browser.find_element(By.ID, "wrong")
            place = wrong.rect
            assert place["y"] + place["height"] < phone["height"]
            wrong.click()
            appears(browser, "2 of 3")
            browser.execute_script("arguments[0].dispatchEvent(new MouseEvent('click', {detail: 2}))", wrong)
            assert not browser.execute_script("return isSaving") and wrong.rect == place
            browser.find_element(By.ID, "open").click()
            shows(browser, "title", "Add a missed event")
            assert browser.execute_script("return document.documentElement.scrollWidth") <= phone["width"]
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert [item.label for item in review.items()] == ["none of these", "", ""]
