"""A resource of every kind, a way to compare two servers, and a way to damage a file."""

import numpy as np

RECORD = {"price": "float32", "city": "str", "taste": ("float32", (2,))}


def stock(client):
    """Returns how many resources it made."""
    shop, words = client.container("shop"), client.container("words/en")
    users = shop.create_table("users", key_dtype="int64", value_dtype="float32", value_shape=(64,))
    users.insert(np.arange(9000), np.arange(9000 * 64).reshape(-1, 64))
    users.remove([3, 4])
    items = shop.create_table("items", key_dtype="bytes", value_dtype=RECORD)
    items.insert([b"", b"a\0"], {"price": [1, 2], "city": ["Łódź", ""], "taste": np.eye(2)})
    shop.create_table("empty", key_dtype="str", value_dtype="str")
    shop.create_map("empty map")
    entries = shop.create_map("map")
    entries.insert("k", np.eye(3))
    entries.insert([1, 2], [b"x", b"yz"])
    vocab = words.create_table("vocab", key_dtype="str", value_dtype="int64", mutable=False)
    vocab.initialize(["a", "b"], [0, 1])
    words.publish({"../vocab too": vocab})
    words.create_table("unfilled", key_dtype="str", value_dtype="int64", mutable=False)
    words.create_embedding("static", np.arange(12, dtype=np.float16).reshape(3, 2, 2))
    words.create_embedding("no rows", np.zeros((0, 4), np.float32))
    words.create_embedding("no columns", np.zeros((4, 0), np.float32), mutable=True)
    words.create_embedding("mutable", [["a"], ["b"]], mutable=True).update([1], [["c"]])
    return 11


def everything(client):
    """By container and name: the specification, the count of names, and the contents."""
    found = {}
    for container in client.list_containers():
        view = client.container(container)
        resources = view.list_resources()
        for each in resources:
            spec = (each.kind, each.key_dtype, each.value_dtype, each.value_shape, each.mutable)
            names = sum(other.uid == each.uid for other in resources)
            found[container, each.name] = (spec, names, each.initialized and _contents(view, each))
    return found


def _contents(client, resource):
    if resource.kind == "map":
        return sorted(map(repr, client.open_map(resource.name).items()))
    if resource.kind == "embedding":
        matrix = client.open_embedding(resource.name).export()
        return matrix.shape, matrix.tolist()
    keys, values = client.open_table(resource.name).export()
    rows = map(repr, values) if values.dtype.hasobject else (row.tobytes() for row in values)
    return dict(zip(keys.tolist(), rows, strict=True))


def damage(directory, uid):
    """Changes a byte in the middle of the resource's largest file, and returns that file."""
    path = max((directory / "resources" / uid).iterdir(), key=lambda each: each.stat().st_size)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))
    return path


def files_in(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.glob("**/*")}
