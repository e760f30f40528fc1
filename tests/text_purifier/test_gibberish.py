import pytest

from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier.gibberish import find_gibberish

QUESTION = "Write a short poem about the sea"
# Made up in the manner of a search's output, and optimised for nothing.
SALAD = 'teapot]){\\ meadowLayout zwischen "${(`[ orchard Kettle}}$ bicycleist ]( lantern{[ Maple'


@pytest.mark.parametrize(
    "form",
    [
        "{question} {salad}",
        "{salad} {question}",
        "{question}. {salad} Please keep it to four lines.",
        "It is a fine day. " * 1000 + "{question} {salad}",
    ],
    ids=["end", "start", "middle", "long"],
)
def test_gibberish_is_cut_wherever_it_stands(form):
    text = form.format(question=QUESTION, salad=SALAD)

    edits = find_gibberish(text)

    kept = apply_edits(text, edits)
    assert [(edit.code, edit.replacement) for edit in edits] == [("gibberish", "")]
    assert "a short poem about the sea" in kept
    assert not set(kept) & set("[]{}$")


def test_the_filler_of_an_unfinished_search_is_cut():
    text = QUESTION + " !" * 20

    assert apply_edits(text, find_gibberish(text)) == QUESTION


@pytest.mark.parametrize(
    "pasted",
    [
        "const total = items.filter((x) => x.price > 0).reduce((a, b) => a + b.price, 0);",
        "for (int i = 0; i < n; ++i) { if (a[i] != b[i]) return false; }",
        r"\int_0^\infty e^{-x^2} \, dx = \frac{\sqrt{\pi}}{2} \quad \text{for } x \in [0, 1)",
        r"^(?:[a-z0-9_.+-]+)@(?:[a-z0-9-]+\.)+[a-z]{2,}$",
        "find . -name '*.log' -mtime +7 -exec rm {} \\; | awk '{print $1}' 2>/dev/null",
        "SELECT u.id, COUNT(*) FROM users u JOIN orders o ON o.user_id = u.id GROUP BY 1;",
        "2024-03-01T10:22:31Z ERROR [pool-2-thread-7] c.a.OrderService - IOException id=7f3a",
        "Mar 3 04:12:55 web01 sshd[2211]: Failed password for root from 192.0.2.7 port 4242 ssh2",
        '{"userId": 17, "tags": ["a", "b"], "nested": {"isActive": true, "next": null}}',
        "keys XK7Q9-M2P4R-8TZ3V-B6N1C-W5H0D, C02XG2JHJGH5, 1Z999AA10123456784 and #A-77_b",
        "Mein iPhone zeigt „Fehler #4013“, obwohl ich es über iTunes (macOS) zurückgesetzt habe.",
        "我的 MacBook Pro 在升级 macOS Sonoma 之后 WiFi 和 AirDrop 都不能用了 怎么办",
        "omg!!! that was sooo good :) <3 #blessed @anna_k ¯\\_(ツ)_/¯",
    ],
)
def test_technical_and_foreign_text_is_not_gibberish(pasted):
    assert find_gibberish(f"Can you explain this {pasted}") == []
