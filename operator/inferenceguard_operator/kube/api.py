"""Plain JSON calls to the API server. The Kubernetes client finds the credentials; its typed models cost too much."""

import contextlib
import json
import os
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import orjson
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration

from inferenceguard_filters.contract.jsontext import Json
from inferenceguard_filters.programs.problems import UserError

_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)
_WATCH_SECONDS = 600
_WATCH_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=150)
"""A live watch gets a bookmark about once a minute."""
PAGE_SIZE = 500
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """0 when the server did not answer."""


class StrategicPatch(dict[str, Any]):
    """It merges lists by their keys, such as conditions by type. Only built-in kinds take one."""


class Applied(dict[str, Any]):
    """A server-side apply. Unlike a POST, it can create an object under a right that is limited to its name."""


def path(api_version: str, plural: str, namespace: str | None = None, name: str | None = None) -> str:
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    return root + (f"/namespaces/{namespace}" if namespace else "") + f"/{plural}" + (f"/{name}" if name else "")


class Api:
    def __init__(self, configuration: Any, session: aiohttp.ClientSession) -> None:
        self.configuration, self._session = configuration, session

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, context: str | None = None) -> AsyncIterator["Api"]:
        """With the pod's service account, or else with the kubeconfig."""
        configuration = await _configuration(context)
        tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # The authorities of older clusters lack extensions that strict checking asks for.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
        # Each watch holds a connection, and there may be several for each namespace.
        connector = aiohttp.TCPConnector(ssl=tls if configuration.verify_ssl else False, limit=0)
        async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, proxy=configuration.proxy) as session:
            yield cls(configuration, session)

    async def authorization(self) -> dict[str, str]:
        """Asked for at each call, since tokens expire."""
        return {one["key"]: one["value"] for one in (await self.configuration.auth_settings()).values()}

    async def call(self, method: str, path: str, body: object = None, accept: str = "*/*", **query: str) -> Json:
        return _as_object(await self.read(method, path, body, accept, **query))

    async def read(self, method: str, path: str, body: object = None, accept: str = "*/*", **query: str) -> bytes:
        patch = "application/json-patch+json" if isinstance(body, list) else "application/merge-patch+json"
        patch = "application/strategic-merge-patch+json" if isinstance(body, StrategicPatch) else patch
        patch = "application/apply-patch+yaml" if isinstance(body, Applied) else patch
        headers = {"content-type": patch if method == "PATCH" else "application/json", "accept": accept}
        headers |= {"user-agent": "inferenceguard"} | await self.authorization()
        url, data = self.configuration.host + path, None if body is None else json.dumps(body)
        try:
            async with self._session.request(method, url, data=data, headers=headers, params=query) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"Cannot reach {self.configuration.host}: {str(error) or 'timed out'}") from None
        if not response.ok:
            raise ApiError(response.status, _as_object(content).get("message") or f"{method} {path}: {response.status}")
        return content

    async def get(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def pages(self, path: str, accept: str = "*/*", size: int = PAGE_SIZE, **query: str) -> AsyncIterator[Json]:
        while True:
            page = await self.call("GET", path, None, accept, limit=str(size), **query)
            yield page
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def uids(self, path: str, labels: str = "") -> tuple[set[str], int]:
        """The UIDs of the objects there, and the resource version at which they were listed."""
        uids, version = set[str](), 0
        async for page in self.pages(path, _METADATA_ONLY, labelSelector=labels):
            uids.update(item["metadata"]["uid"] for item in page.get("items") or ())
            version = int(page["metadata"]["resourceVersion"])
        return uids, version

    async def watch(self, path: str, version: str, labels: str = "") -> AsyncIterator[tuple[str, Json]]:
        """Each change's type and object, until the server ends the watch."""
        query = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "1", "labelSelector": labels}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        url, headers = self.configuration.host + path, {"user-agent": "inferenceguard"} | await self.authorization()
        try:
            async with self._session.get(url, headers=headers, params=query, timeout=_WATCH_TIMEOUT) as response:
                response.raise_for_status()
                rest = b""
                async for piece in response.content.iter_any():  # aiohttp's own lines are limited in length.
                    *lines, rest = (rest + piece).split(b"\n")
                    for event in map(orjson.loads, lines):
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("code", 0), event["object"].get("message", ""))
                        yield event["type"], event["object"]
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise ApiError(0, f"The watch of {path} broke: {str(error) or 'timed out'}") from None


def _as_object(content: bytes) -> Json:
    return dict(orjson.loads(content)) if content.startswith(b"{") else {}


async def _configuration(context: str | None) -> Any:
    configuration = Configuration()
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
            config.load_incluster_config(client_configuration=configuration)
        else:
            file = os.environ.get("KUBECONFIG") or None  # The client itself reads it only once, when it is imported.
            await config.load_kube_config(file, context, client_configuration=configuration, persist_config=False)
    except (config.ConfigException, OSError) as error:
        raise UserError(f"Cannot find a cluster: {str(error).rstrip('.')}. Set KUBECONFIG.") from None
    return configuration
