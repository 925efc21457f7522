import json
import socket

import pytest

from nightgate_core import webhook
from nightgate_core.errors import NightgateError
from tests.support.hook import Hook

TEXT, DETAILS = "m: column <users/all> *a_b* @everyone moved.", {"event": "alert", "model": "m"}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(webhook, "BACKOFF_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize(
    ("url", "keys"),
    [
        ("https://hooks.slack.com/services/T/B/x", {"text", "mrkdwn"}),
        ("https://discord.com/api/webhooks/1/x", {"content", "allowed_mentions"}),
        ("https://discord.com/api/webhooks/1/x/slack", {"text", *DETAILS}),
        ("https://chat.googleapis.com/v1/spaces/A/messages?key=k", {"text"}),
        ("https://p.westus.logic.azure.com:443/w", {"type", "attachments", "text", *DETAILS}),
        (
            "https://a.environment.api.powerplatform.com/w",
            {"type", "attachments", "text", *DETAILS},
        ),
        ("https://example.com/hooks.slack.com/services/", {"text", *DETAILS}),
        ("https://example.com/relay#google-chat", {"text"}),
    ],
)
def test_each_service_gets_the_fields_that_it_accepts(url, keys):
    assert webhook.body_for(url, TEXT, DETAILS).keys() == keys


def test_names_stay_text_and_long_messages_fit():
    def body(service, text=TEXT):
        return webhook.body_for(f"http://a/#{service}", text, DETAILS)

    assert "&lt;users/all&gt;" in body("slack")["text"]
    assert "<users" not in body("google-chat")["text"]
    assert r"\*a\_b\*" in body("discord")["content"]
    assert body("discord")["allowed_mentions"] == {"parse": []}
    (card,) = body("teams")["attachments"]
    assert card["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert card["content"]["body"][0]["inlines"] == [{"type": "TextRun", "text": TEXT}]
    assert len(body("discord", "_" * 5000)["content"]) <= 2000
    assert len(body("google-chat", "語" * 5000)["text"].encode()) <= 4096


def test_an_address_is_masked_wherever_it_is():
    body = webhook.body_for("http://a/", "Rows are 'jo@corp.example'.", {"n": ["jo@corp.example"]})
    assert "corp" not in json.dumps(body)


def test_a_failing_post_is_tried_again():
    with Hook(failures=3) as hook:
        webhook.post(hook.url + "#json", "hello", DETAILS)
    assert hook.posts == [{"text": "hello", **DETAILS}]


@pytest.mark.parametrize("status", [301, 307, 308])
def test_a_moved_webhook_gets_the_same_body(status):
    with Hook() as hook:
        webhook.post(hook.url.replace("secret", str(status)), "hello", {})
    assert hook.posts == [{"text": "hello"}]


@pytest.mark.parametrize("status", [302, 303, 404, 503])
def test_anything_else_is_a_failure(status):
    with Hook() as hook, pytest.raises(NightgateError, match=f"answered {status}"):
        webhook.post(hook.url.replace("secret", str(status)), "hello", {})
    assert not hook.posts


def test_neither_the_error_nor_the_log_has_the_url(caplog):
    with socket.socket() as closed, pytest.raises(NightgateError) as failure:
        closed.bind(("127.0.0.1", 0))
        webhook.post(f"http://127.0.0.1:{closed.getsockname()[1]}/secret", "hello", {})
    assert "secret" not in str(failure.value) + caplog.text


def test_it_goes_through_the_usual_proxy(monkeypatch):
    with Hook() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/secret"))
        webhook.post("http://chat.invalid/hook", "hello", {})
    assert proxy.posts == [{"text": "hello"}]
