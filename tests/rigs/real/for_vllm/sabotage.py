"""Runs inside vLLM's worker, and breaks or mends it when `POST /collective_rpc` names a method."""

import os
import signal
import threading
import time


class Sabotage:
    _hook = None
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

    def slow_down(self, seconds_per_step):
        self._at_each_step(lambda *_: time.sleep(float(seconds_per_step)))

    def mend(self):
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

    def _norm(self):
        return self.model_runner.get_model().model.norm
