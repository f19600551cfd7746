"""The sabotage that takes more than one worker: of one data-parallel rank, or of the cache that is handed on."""

import os
from pathlib import Path

from sabotage import Sabotage


class FleetSabotage(Sabotage):
    def on_rank(self, rank, method, *arguments):
        """`POST /collective_rpc` reaches every rank."""
        if self.parallel_config.data_parallel_index == int(rank):
            getattr(self, method)(*arguments)

    def write_pid(self, file):
        Path(file).write_text(str(os.getpid()))

    def corrupt_transfers(self):
        """Scrambles the blocks of each prompt that it reads for a decode worker. Its own answers stay sound."""
        self.mend()
        runner, execute = self.model_runner, self.model_runner.execute_model

        def execute_and_scramble(scheduled, *arguments):
            output = execute(scheduled, *arguments)
            for request in filter(_is_for_a_decode_worker, scheduled.scheduled_new_reqs):
                for cache in runner.kv_caches:
                    cache[request.block_ids[0]] = cache[request.block_ids[0]].flip(-1)
            return output

        runner.execute_model, self._undo = execute_and_scramble, lambda: delattr(runner, "execute_model")


def _is_for_a_decode_worker(request):
    return (request.sampling_params.extra_args or {}).get("kv_transfer_params", {}).get("do_remote_decode")
