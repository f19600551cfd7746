"""Fetches the metrics of each processor. One that cannot be read is named, and the others still count."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from inferenceguard_filters.programs.addresses import Address
from inferenceguard_filters.programs.problems import UserError
from inferenceguard_operator.kube.api import Api, ApiError, path
from inferenceguard_operator.settings import Settings

_METRICS_PORT = 9090
_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)
_CLUSTER_ADVICE = "Check your right to get pods/proxy, and networkPolicy.metricsFrom, or forward a port for --metrics."


@dataclass
class Scrapes:
    samples: list[Sample] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


async def from_addresses(addresses: Sequence[Address]) -> Scrapes:
    async with aiohttp.ClientSession(timeout=_TIMEOUT, raise_for_status=True) as session:

        async def page(address: Address) -> bytes:
            async with session.get(f"http://{address}/metrics", allow_redirects=False) as response:
                return await response.read()

        pages = {str(address): page(address) for address in dict.fromkeys(addresses)}
        return await _read(pages, "Give --metrics the address that `inferenceguard run` has for that flag.")


async def from_cluster(settings: Settings, context: str | None) -> Scrapes:
    namespace, name = settings.namespace, settings.gateway_name
    async with Api.connected(context) as api:
        try:
            if (gateway := await api.get(path("apps/v1", "deployments", namespace, name))) is None:
                raise UserError(f"There is no Deployment {name} in {namespace}. Check --namespace and --release.")
            labels = ",".join(f"{key}={value}" for key, value in gateway["spec"]["selector"]["matchLabels"].items())
            pods = await api.call("GET", path("v1", "pods", namespace), labelSelector=labels)
        except ApiError as error:
            raise UserError(f"{error}. Check your kubeconfig.") from None
        running = [pod["metadata"]["name"] for pod in pods["items"] if pod["status"].get("phase") == "Running"]
        if not running:
            raise UserError(f"{name} has no running pod, so there are no counts. Run `inferenceguard check`.")
        proxies = {pod: path("v1", "pods", namespace, f"{pod}:{_METRICS_PORT}/proxy/metrics") for pod in running}
        return await _read({pod: api.read("GET", proxy) for pod, proxy in proxies.items()}, _CLUSTER_ADVICE)


async def _read(pages: Mapping[str, Awaitable[bytes]], advice: str) -> Scrapes:
    scrapes = Scrapes()

    async def add(source: str, page: Awaitable[bytes]) -> None:
        try:
            scrapes.samples.extend(_samples(await page))
        except (aiohttp.ClientError, ApiError, TimeoutError, ValueError) as error:
            scrapes.problems.append(f"Cannot read {source}: {str(error).rstrip('.') or 'timed out'}. {advice}")

    await asyncio.gather(*(add(source, page) for source, page in pages.items()))
    return scrapes


def _samples(page: bytes) -> list[Sample]:
    if b"inferenceguard_unjudged_total" not in page:  # Every processor has it, even with no guard.
        raise ValueError("it is not a processor's metrics page")
    return [sample for family in text_string_to_metric_families(page.decode()) for sample in family.samples]
