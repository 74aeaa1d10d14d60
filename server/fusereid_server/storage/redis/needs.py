"""What a Redis must offer for the gallery's promises to hold. `docs/redis.md` lists the same."""

from contextlib import suppress
from typing import Any

from redis import Redis, ResponseError

from fusereid.errors import FusereidError

_COMMANDS = (
    "HGET K 0; HMGET K 0; HSET K 0 0; HDEL K 0; HINCRBY K 0 0; HKEYS K; HSCAN K 0; EXISTS K; SET K 0; UNLINK K; "
    "ZADD K 0 0; ZREM K 0; ZRANGE K 0 0; ZRANGEBYLEX K 0 0; ZREVRANGEBYLEX K 0 0; ZLEXCOUNT K 0 0; VADD K 0 0 0; "
    "VREM K 0; VSIM K 0 0; WAIT 0 0; INFO; BGREWRITEAOF; BGSAVE"
)
"""Each with as many arguments as it must have. K is a key."""
_BARRED = """#!lua flags=no-writes
local barred = {}
for _, command in ipairs(ARGV) do
    local words = {}
    for word in string.gmatch(command, '%S+') do words[#words + 1] = word == 'K' and 'fusereid:{0}:state' or word end
    local known, allowed = pcall(redis.acl_check_cmd, unpack(words))
    if not (known and allowed) then barred[#barred + 1] = words[1] end
end
return barred"""


def require_fit(node: Redis, name: str, scrubbing: bool) -> Any:
    """Return the node's `INFO`."""
    found: Any = node.eval(_BARRED, 0, *_COMMANDS.split(";"))
    barred = [command.decode() for command in found]
    about: Any = None if "INFO" in barred else node.info()
    if about and "vectorset" not in str(about.get("modules")):
        raise FusereidError(f"{name} has no vector sets; the gallery needs Redis 8 or later")
    rewriting = [] if not scrubbing else rewrites(node) if about else barred
    if missing := [command for command in barred if command in rewriting or not command.startswith("BG")]:
        advice = f"Allow them with ACL SETUSER <user> ~fusereid:* +{' +'.join(missing).lower()}"
        if any(command.startswith("BG") for command in missing):
            advice += (
                ". The BG commands get erased crops out of Redis's files; "
                "where its provider looks after those, add ?scrub=false to the URL"
            )
        raise FusereidError(f"{name} lacks or refuses commands that the gallery needs: {', '.join(missing)}. {advice}")
    if about["maxmemory_policy"] != "noeviction":
        raise FusereidError(f"{name} may evict crops; set its maxmemory-policy to noeviction")
    return about


def rewrites(node: Redis) -> list[str]:
    """The commands that rewrite the files which this node keeps."""
    about: Any = node.info()
    saves = True
    with suppress(ResponseError):
        settings: Any = node.config_get("save")
        saves = bool(settings["save"])
    # Replication leaves a dump.rdb even where nothing saves.
    dumps = saves or about["rdb_saves"] or about["cluster_enabled"] or about["connected_slaves"]
    return ["BGREWRITEAOF"] * about["aof_enabled"] + ["BGSAVE"] * bool(dumps)
