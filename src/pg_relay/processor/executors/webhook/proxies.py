"""Which proxy a channel's url goes through.

aiohttp's trust_env would look this up in a thread for each request, and send logins from ~/.netrc. Like
urllib's, its reading of no_proxy knows no networks.
"""

from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment

from yarl import URL


def proxy_for(url: URL) -> str | None:
    variables = getproxies_environment()
    proxy = variables.get(url.scheme)
    exemptions = variables.get("no", "").lower().replace(",", " ").split()
    if not proxy or any(_exempts(entry, url) for entry in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, url: URL) -> bool:
    """An entry is *, an address, a network, or a domain with its subdomains. It may end in :port."""
    for spelling in (entry, entry.removesuffix(f":{url.port}")):
        if spelling == "*" or any(_covers(spelling, host or "") for host in (url.host, url.raw_host)):
            return True
    return False


def _covers(entry: str, host: str) -> bool:
    try:
        return ip_address(host) in ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{entry.strip('*.')}")
