"""Runs inside vLLM's worker, and breaks or mends it when `POST /collective_rpc` names a method."""

import itertools
import os
import random
import signal
import threading
import time

_SPECIAL_TOKENS = 17


class Sabotage:
    _hook = None
    _undo = None
    _sound_weight = None

    def poison(self, after_steps):
        """Puts a NaN in the final norm's weight, once the model has made that many more tokens."""
        steps = iter(range(int(after_steps)))

        def count_down(norm, _):
            if next(steps, None) is None:
                norm.weight.data[0] = float("nan")

        self._at_each_step(count_down)

    def replace_weights(self, file):
        """From a NumPy archive, by module name. The CPU backend keeps only a packed copy, so each is packed anew."""
        import numpy
        import torch

        for name, matrix in numpy.load(file).items():
            layer = self.model_runner.get_model().get_submodule(name)
            layer.weight = torch.nn.Parameter(torch.from_numpy(matrix), requires_grad=False)
            if matrix.ndim == 2:
                layer.quant_method.process_weights_after_loading(layer)

    def set_rope_theta(self, theta):
        rotary = self.model_runner.get_model().model.layers[0].self_attn.rotary_emb  # Every layer shares it.
        rotary.base = float(theta)
        rotary.cos_sin_cache = rotary._compute_cos_sin_cache()

    def swap_prompts(self, one_in):
        """Computes one request in so many from the prompt of the request before it, fitted to its own length."""
        numbers, last = itertools.count(1), []

        def swap(prompt):
            if len(prompt) == 1:  # A spot check's test for life. Lent to the next request, it would change nothing.
                return prompt
            other, last[:] = last[-len(prompt) :], prompt
            return prompt if next(numbers) % int(one_in) else prompt[: len(prompt) - len(other)] + other

        self._before_each_step(lambda scheduled: _rewrite_prompts(scheduled, swap))

    def lose_half_of_each_prompt(self, blank_token):
        """The scheduler has fixed its length, so the first half is blanked. The first token stays."""

        def blank(prompt):
            return [prompt[0], *[int(blank_token)] * (len(prompt) // 2 - 1), *prompt[len(prompt) // 2 :]]

        self._before_each_step(lambda scheduled: _rewrite_prompts(scheduled, blank))

    def overwrite_blocks(self, every_steps):
        """Every so many steps, copies one block of the KV cache over another, in all layers. Both are drawn evenly."""
        steps, draw, caches = itertools.count(1), random.Random(0), self.model_runner.kv_caches

        def overwrite(_):
            if next(steps) % int(every_steps) == 0:
                source, target = draw.sample(range(1, len(caches[0])), 2)
                for cache in caches:
                    cache[target] = cache[source]

        self._before_each_step(overwrite)

    def shift_cache(self):
        """Each block that is in the KV cache gets its neighbour's contents. What is computed afterwards is sound."""
        import torch

        with torch.inference_mode():
            for cache in self.model_runner.kv_caches:
                cache.copy_(cache.roll(1, 0))

    def pick_junk(self, share):
        """The sampler gives any token of the vocabulary, for this share of tokens."""
        draw, vocabulary = random.Random(0), self.model_config.get_vocab_size()

        def spoil(_, __, output):
            for row in output.sampled_token_ids:
                if draw.random() < float(share):
                    row[0] = draw.randrange(_SPECIAL_TOKENS, vocabulary)

        self.mend()
        self._undo = self.model_runner.sampler.register_forward_hook(spoil).remove

    def slow_down(self, seconds_per_step):
        self._at_each_step(lambda *_: time.sleep(float(seconds_per_step)))

    def mend(self):
        if self._undo:
            self._undo()
            self._undo = None
        if self._hook:
            self._hook.remove()
            self._hook = None
            self._norm().weight.data[0] = self._sound_weight

    def die(self):
        """Returns first, because vLLM would wait for this call's result for ever."""
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGKILL)).start()

    def _at_each_step(self, action):
        self.mend()
        self._sound_weight = self._norm().weight.data[0].item()
        self._hook = self._norm().register_forward_pre_hook(action)

    def _before_each_step(self, action):
        """The action gets what the scheduler has decided."""
        self.mend()
        runner, update = self.model_runner, self.model_runner._update_states

        def act_and_update(scheduled):
            action(scheduled)
            return update(scheduled)

        runner._update_states, self._undo = act_and_update, lambda: delattr(runner, "_update_states")

    def _norm(self):
        return self.model_runner.get_model().model.norm


def _rewrite_prompts(scheduled, rewrite):
    """These stand for faults of the cache, which a request to score a prompt does not read."""
    for request in scheduled.scheduled_new_reqs:
        if request.sampling_params.prompt_logprobs is None:
            request.prompt_token_ids = rewrite(list(request.prompt_token_ids))
