from hypothesis import given, settings
from hypothesis import strategies as st

from vlmshield_gateway.passages import Passage, Piece, Place, Standing


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.text("abc", min_size=1, max_size=6), min_size=1, max_size=5),
    st.sampled_from(["", "\n"]),
    st.data(),
)
def test_a_located_span_holds_the_same_characters(texts, separator, data):
    pieces = [Piece(Place(0, index), text).tail(4) for index, text in enumerate(texts)]
    passage = Passage(pieces, Standing.NEWEST, 0, separator)
    start = data.draw(st.integers(0, len(passage.text)))
    end = data.draw(st.integers(start, len(passage.text)))

    located = "".join(
        texts[span.place.part][span.start : span.end] for span in passage.locate(start, end)
    )

    assert located == passage.text[start:end].replace("\n", "")
