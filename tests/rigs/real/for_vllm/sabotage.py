"""Runs inside vLLM's worker, and breaks or mends it when `POST /collective_rpc` names a method."""

import os
import signal


class Sabotage:
    _hook = None
    _sound_weight = None

    def poison(self, after_steps):
        """Puts a NaN in the final norm's weight, once the model has made that many more tokens."""
        self.mend()
        norm = self._norm()
        self._sound_weight = norm.weight.data[0].item()
        steps = iter(range(int(after_steps)))

        def count_down(*_):
            if next(steps, None) is None:
                norm.weight.data[0] = float("nan")

        self._hook = norm.register_forward_pre_hook(count_down)

    def mend(self):
        if self._hook:
            self._hook.remove()
            self._hook = None
            self._norm().weight.data[0] = self._sound_weight

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def _norm(self):
        return self.model_runner.get_model().model.norm
