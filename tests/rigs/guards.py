"""Several guards on one real Envoy and the real processor, with no operator, so that no replica is ever taken out."""

import contextlib
import socket
from dataclasses import replace

from inferenceguard_filters.contract.policy.model import ModelPolicy
from inferenceguard_filters.programs.addresses import Address
from inferenceguard_operator.plan import plan_for
from inferenceguard_operator.spec import Guard
from inferenceguard_operator.xds.shared import Tenant
from rigs.client import ask, question
from rigs.gateway import guard_document
from rigs.processes import free_port, wait_until
from rigs.shared_port import shared_gateway


def plan(name, replicas, spec=None, model="demo", fallback=None):
    """`replicas` are addresses, or engines that have one. Its engines' API key is `key-of-MODEL`."""
    guard = Guard.model_validate(guard_document((spec or {}) | {"model": {"names": [model]}}, name))
    addresses = [getattr(one, "address", one) for one in replicas]
    return replace(plan_for(guard, ModelPolicy(), addresses, f"key-of-{model}"), fallback=fallback)


@contextlib.contextmanager
def refusing_address():
    """The port is kept, so that no other test can listen on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*holder.getsockname())


@contextlib.contextmanager
def serving(processor, *plans):
    """Yields each guard's own URL, by its name."""
    with refusing_address() as nobody:
        every = {
            one.policy.name: one for each in (plan("ready", [nobody]), *plans) for one in (each, each.fallback) if one
        }
        processor.publish([one.policy for one in every.values()])
        tenants = {name.partition("/")[2]: Tenant(one, free_port(), {}, {}) for name, one in every.items()}
        urls = {name: f"http://127.0.0.1:{tenant.port}" for name, tenant in tenants.items()}
        with shared_gateway(*tenants.values(), processors=[Address.parse(one) for one in processor.listens]):
            too_long = question(" tide" * 5000)
            wait_until(lambda: ask(urls["ready"], too_long).status == 400, "Envoy to reach the processor")
            yield urls
