"""The ranks of a model compare what they are asked, fail together, and sample one text."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from tiny import TEXTS, error, logits, model_of, on_ranks, outcomes

import qfuse
from qfuse.torch import _lockstep, convert

PROMPTS = TEXTS[:2, :6]


def sample(model, _rank=0, **options):
    return model.generate(PROMPTS[:1], max_new_tokens=8, **{"do_sample": True} | options).tolist()


@pytest.mark.parametrize(
    "options",
    [{}, {"num_return_sequences": 2}, {"num_beams": 2}, {"prompt_lookup_num_tokens": 2}],
    ids=str,
)
def test_unseeded_threads_sample_one_text(options):
    model = model_of("qwen2")
    model.generation_config.do_sample = True

    def run(own, _rank):
        return [own.generate(PROMPTS[:1].repeat(1, 2), max_new_tokens=8, **options).tolist() for _ in range(2)]

    first, *others = on_ranks(model, 3, run)
    assert others == [first] * 2
    assert first[0] != first[1]


def test_ranks_sample_one_text_with_a_float_assistant():
    drafts = [model_of("llama", num_hidden_layers=1) for _ in range(2)]
    first, second = on_ranks(model_of("llama"), 2, lambda own, rank: sample(own, assistant_model=drafts[rank]))
    assert first == second


def draw_by_hand(model, _rank=0):
    """What `sample` gives where each rank draws from its own, seeded generator."""
    text, generator = PROMPTS[:1], torch.Generator().manual_seed(5)
    for _ in range(8):
        chances = model(text).logits[:, -1].softmax(-1)
        text = torch.cat([text, torch.multinomial(chances, 1, generator=generator)], 1)
    return text.tolist(), torch.rand(1, generator=generator).item()


def seeded_and_unseeded(root, rank):
    model = convert(model_of("llama"), comm=qfuse.Communicator.join(root, rank, 2))
    torch.manual_seed(5)
    seeded = sample(model, top_k=0, use_cache=False), torch.rand(1).item()
    torch.manual_seed(rank)
    return seeded, draw_by_hand(model), sample(model)


def test_processes_sample_one_text_and_a_seed_means_what_it_does_on_one_rank():
    # This process is rank 0, since a new one takes seconds to import transformers.
    root = qfuse.Communicator.new_root()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        second = pool.submit(seeded_and_unseeded, root, 1)
        first = seeded_and_unseeded(root, 0)
    assert first == second.result()
    assert first[0] == first[1]


def test_seeded_threads_sample_the_seeds_text():
    def run(model, _rank):
        expected, _ = draw_by_hand(model)
        torch.manual_seed(5)
        return sample(model, top_k=0, use_cache=False) == expected

    assert on_ranks(model_of("llama"), 2, run) == [True, True]


def after_prompts_of(model, length):
    cache = model(PROMPTS).cache
    cache.crop(length - 6)
    return model(PROMPTS, cache=cache)


@pytest.mark.parametrize(
    ("words", "ask"),
    [
        ("input_ids", lambda model, rank: model(PROMPTS + rank)),
        ("input_ids", lambda model, rank: model.model.forward(PROMPTS.roll(rank, 0))),
        ("input_ids", lambda model, rank: model(PROMPTS.reshape(2 + rank, -1))),
        ("inputs_embeds", lambda model, rank: model(inputs_embeds=torch.ones(1, 3, 96) + rank)),
        ("attention_mask", lambda model, rank: model(PROMPTS, torch.arange(6).expand(2, 6) > rank)),
        ("position_ids", lambda model, rank: model(PROMPTS, position_ids=torch.arange(6)[None] * (1 + rank))),
        ("cache of length 4", lambda model, rank: after_prompts_of(model, 4 + rank)),
        ("ended generate", lambda model, rank: model.generate(PROMPTS, max_new_tokens=2 + rank)),
        ("began to sample", lambda model, rank: sample(model, do_sample=rank == 0)),
        ("probabilities", lambda model, rank: sample(model, temperature=1.0 + rank)),
    ],
)
def test_different_requests_are_an_error_on_every_rank(words, ask):
    for outcome in outcomes(model_of("llama"), 2, ask):
        assert isinstance(outcome, qfuse.RankError) and words in str(outcome)


def test_a_forward_on_the_models_instance_does_not_hide_the_comparison():
    model = model_of("llama")
    model.model.forward = functools.partial(type(model.model).forward, model.model, use_cache=False)
    for outcome in outcomes(model, 2, lambda own, rank: own(PROMPTS, torch.arange(6).expand(2, 6) > rank)):
        assert isinstance(outcome, qfuse.RankError) and "attention_mask" in str(outcome)


def test_one_request_may_be_written_in_two_ways():
    def ask(model, rank):
        return (model(TEXTS) if rank else model(input_ids=TEXTS.int(), attention_mask=TEXTS > 0)).logits

    assert torch.equal(*on_ranks(model_of("llama"), 2, ask))


@pytest.mark.parametrize("schemes", [("int8", "int8"), ("int8", "hif8")])
def test_ranks_with_different_models_are_an_error(schemes):
    models = [model_of("llama"), model_of("llama")]
    models[1].model.layers[1].mlp.up_proj.weight.mul_(2 if schemes[0] == schemes[1] else 1)
    with pytest.raises(qfuse.RankError, match=r"rank 0 ran the int8 model .*rank 1 ran the"):
        qfuse.run_ranks(lambda comm: logits(convert(models[comm.rank], schemes[comm.rank], comm=comm)), 2)


def failing_in(name):
    def call(model):
        with model.get_submodule(name).register_forward_hook(lambda *_: 1 / 0):
            logits(model)

    return call


FAILURES = {
    "embedding": lambda model: model(TEXTS + 256),
    "argument": lambda model: model(None),
    "block": failing_in("model.layers.0.mlp.act_fn"),
    "head": failing_in("lm_head"),
    "model's hook": failing_in(""),
    "loss": lambda model: model(TEXTS, labels=TEXTS[:1]),
    "option": lambda model: model.generate(TEXTS, no_such_option=1),
    "processor": lambda model: model.generate(TEXTS, max_new_tokens=2, logits_processor=[lambda *_: 1 / 0]),
}


@pytest.mark.parametrize("place", FAILURES)
def test_an_error_on_one_rank_fails_every_rank_though_the_caller_goes_on(place):
    def run(model, rank):
        if rank == 0:
            with pytest.raises((ValueError, ZeroDivisionError, qfuse.RankError)):
                FAILURES[place](model)
        else:
            logits(model)
        return logits(model)

    for outcome in outcomes(model_of("llama"), 2, run):
        assert isinstance(outcome, qfuse.RankError) and "rank 0" in str(outcome)


@pytest.mark.parametrize("place", FAILURES)
def test_after_an_error_on_all_ranks_they_go_on(place):
    def run(model, _rank):
        with pytest.raises((ValueError, ZeroDivisionError, IndexError)):
            FAILURES[place](model)
        return logits(model)

    model = model_of("llama")
    assert error(on_ranks(model, 2, run)[0], logits(model)) < 0.04


def test_a_rank_that_raised_does_not_wait_long_for_an_idle_peer(monkeypatch):
    monkeypatch.setattr(_lockstep, "SECONDS_TO_FAIL_ALIKE", 0.05)
    first, second = (convert(model_of("llama"), comm=comm) for comm in qfuse.Communicator.for_threads(2))
    with pytest.raises(ValueError, match="exactly one"):
        first(None)
    with pytest.raises(qfuse.RankError, match=r"rank 0.*exactly one"):
        logits(second)
