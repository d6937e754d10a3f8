"""Seeded property tests of image references and label selectors."""

from hypothesis import given, settings
from hypothesis import strategies as st

from haulout.api.images import ImageReference, parse_image
from haulout.api.selectors import Requirement, Selector

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

words = st.text("abz019", min_size=1, max_size=4)
components = st.builds(
    str.join, st.sampled_from([".", "_", "__", "-", "---"]), st.lists(words, min_size=1, max_size=3)
)
repositories = st.lists(components, min_size=1, max_size=3).map("/".join)
registries = st.sampled_from(
    ["localhost", "r.example", "R.example:443", "host:5000", "10.0.0.1:1", "[::1]:5000"]
)
tags = st.builds(str.__add__, st.sampled_from("aZ0_"), st.text("aZ0_.-", max_size=127))
digests = st.binary(min_size=32, max_size=32).map(lambda raw: f"sha256:{raw.hex()}")
references = st.builds(ImageReference, registries, repositories, st.just("") | tags, st.just("") | digests)


def written(reference):
    return (
        reference.name
        + (reference.tag and f":{reference.tag}")
        + (reference.digest and f"@{reference.digest}")
    )


@seeded
@given(references)
def test_a_full_reference_is_read_as_written(reference):
    default_tag = "" if reference.digest else "latest"
    assert parse_image(written(reference)) == reference._replace(tag=reference.tag or default_tag)


@seeded
@given(words, st.lists(words, max_size=2))
def test_docker_hubs_spellings_are_one_name(first, rest):
    short = "/".join([first, *rest])
    names = {parse_image(prefix + short).name for prefix in ("", "docker.io/", "index.docker.io/")}
    assert names == {f"docker.io/{short}" if rest else f"docker.io/library/{short}"}


@seeded
@given(references, st.integers(0, 80), st.text(" \n\0/:@.-_?#%[]Aé٣", min_size=1, max_size=2), digests)
def test_a_damaged_reference_is_refused_in_one_line_or_is_safe_in_a_url(reference, position, damage, digest):
    text = written(reference)
    try:
        parsed = parse_image(text[:position] + damage + text[position:])
    except ValueError as error:
        refusal = str(error)
    else:
        assert written(parsed).isascii()
        assert not set(written(parsed)) & set(" \n\0?#%")
        assert not {"", ".", ".."} & set(parsed.repository.split("/"))
        assert parse_image(written(parsed)) == parsed
        assert parse_image(parsed.pinned(digest)) == parsed._replace(tag="", digest=digest)
        return
    assert refusal.isprintable()


keys = st.sampled_from(["a", "b", "example.org/c"])
values = st.sampled_from(["", "x", "Y.z"])
labels = st.dictionaries(keys, values)
value_sets = st.lists(values, min_size=1).map(tuple)
requirements = st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), value_sets) | st.builds(
    Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())
)
selectors = st.builds(Selector, labels, st.lists(requirements, max_size=3).map(tuple))


@seeded
@given(selectors, labels)
def test_a_selector_matches_as_kubernetes_defines(selector, present):
    meaning = {
        "In": lambda key, among: key in present and present[key] in among,
        "NotIn": lambda key, among: key not in present or present[key] not in among,
        "Exists": lambda key, _: key in present,
        "DoesNotExist": lambda key, _: key not in present,
    }
    terms = [meaning["In"](key, [value]) for key, value in selector.match_labels.items()]
    terms += [meaning[each.operator](each.key, each.values) for each in selector.match_expressions]
    assert selector.matches(present) == all(terms)
    assert selector.problem() is None


@seeded
@given(keys, st.integers(0, 14), st.sampled_from(" \n,=!()é٣"))
def test_a_character_that_would_change_a_query_is_a_problem(key, position, character):
    damaged = key[:position] + character + key[position:]
    assert "is not a label key" in Selector({damaged: "x"}).problem()
    assert "is not a label value" in Selector({}, (Requirement("a", "In", (damaged,)),)).problem()
