"""RWKV of every version with random weights: as an rwkv.cpp file, and as plain maths in numpy."""

import struct

import numpy as np

VERSIONS = (4, 5.1, 5.2, 6, 7)


def random_weights(version, n_head=3, head_size=8, rank=8, n_layer=3, n_vocab=256, n_ff=40):
    """By rwkv.cpp's names, in numpy's order of dimensions."""
    rng, width = np.random.default_rng(0), n_head * head_size

    def matrix(*shape):
        return rng.normal(0, shape[-1] ** -0.5, shape)

    def norm(name):
        return {f"{name}.weight": rng.normal(1, 0.2, width), f"{name}.bias": rng.normal(0, 0.2, width)}

    def shares(prefix, letters):
        return {prefix + letter: rng.uniform(0, 1, width) for letter in letters}

    def layer():
        made = norm("ln1") | norm("ln2") | (norm("att.ln_x") if version > 4 else {})
        square = ["att.receptance", "att.key", "att.value", "att.output"]
        square += ["att.gate"] * (version in (5.2, 6)) + ["ffn.receptance"] * (version < 7)
        made |= {f"{name}.weight": matrix(width, width) for name in square}
        made |= {"ffn.key.weight": matrix(n_ff, width), "ffn.value.weight": matrix(width, n_ff)}
        heads = {4: (width,), 5.1: (n_head, 1, 1)}.get(version, (n_head, head_size, 1))
        decay = rng.uniform(-4, 0, heads)
        if version < 7:
            made["att.time_first" if version < 5.2 else "att.time_faaaa"] = rng.uniform(0, 1, heads)
            made["att.time_decay"] = {4: -np.exp(decay), 6: decay}.get(version, np.exp(-np.exp(decay)))
        if version < 6:
            return (
                made
                | shares("att.time_mix_", "kvrg" if version == 5.2 else "kvr")
                | shares("ffn.time_mix_", "kr")
            )
        if version == 6:
            made |= {
                "att.time_maa_w1": matrix(5 * rank, width),
                "att.time_maa_w2": matrix(5, width, rank) / 4,
            }
            made |= {
                "att.time_decay_w1": matrix(rank + 1, width),
                "att.time_decay_w2": matrix(width, rank + 1),
            }
            return made | shares("att.time_maa_", "xwkvrg") | shares("ffn.time_maa_", "kr")
        for size, letter in enumerate("wavg", rank):
            made |= {f"att.{letter}1": matrix(size, width), f"att.{letter}2": matrix(width, size)}
        made |= {"att.x_rwkvag": rng.uniform(0, 1, (6, 1, width)), "att.r_k": matrix(n_head, head_size)}
        return made | shares("att.", ["w0", "a0", "v0", "k_k", "k_a"]) | shares("ffn.x_", "k")

    weights = {"emb.weight": matrix(n_vocab, width), **norm("blocks.0.ln0"), **norm("ln_out")}
    weights |= {f"blocks.{i}.{name}": values for i in range(n_layer) for name, values in layer().items()}
    for digit in "012":
        weights.pop(f"blocks.0.att.v{digit}", None)
    return weights | {"head.weight": matrix(n_vocab, width)}


def count_layers(weights):
    return sum(name.endswith("ln1.weight") for name in weights)


def write_rwkv_cpp(path, weights):
    parts = [b"fmgg", struct.pack("<5i", 101, *weights["emb.weight"].shape, count_layers(weights), 0)]
    for name, values in weights.items():
        record = struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), 0, *values.shape[::-1])
        parts += [record, name.encode(), values.astype("<f4").tobytes()]
    path.write_bytes(b"".join(parts))
    return path


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def standardised(x, epsilon=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)


class Layer:
    """The weights under one prefix. Activations are [tokens, channels]."""

    def __init__(self, weights, prefix):
        self.own = {
            name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)
        }

    def __getitem__(self, name):
        return self.own[name]

    def __call__(self, name, x):
        return x @ self.own.get(name, self.own.get(f"{name}.weight")).T

    def norm(self, name, x):
        return standardised(x) * self[f"{name}.weight"] + self[f"{name}.bias"]

    def group_norm(self, y, epsilon):
        return standardised(y, epsilon).reshape(len(y), -1) * self["ln_x.weight"] + self["ln_x.bias"]

    def blend(self, u, letter):
        if f"time_mix_{letter}" in self.own:
            return lerp(u, 1 - self[f"time_mix_{letter}"])
        return lerp(u, self.own.get(f"time_maa_{letter}", self.own.get(f"x_{letter}")))


def lerp(u, amount):
    return u + (np.vstack([0 * u[:1], u[:-1]]) - u) * amount


def projections(att, x):
    return att("receptance", x["r"]), att("key", x["k"]), att("value", x["v"])


def time_mix4(att, u):
    """A softmax over the past, with no running state."""
    r, k, v = projections(att, {letter: att.blend(u, letter) for letter in "rkv"})
    rows = []
    for t in range(len(u)):
        ages = np.arange(t)[::-1, None]
        scores = np.vstack([k[:t] + ages * att["time_decay"], k[t] + att["time_first"]])
        shares = np.exp(scores - scores.max(0))
        rows.append((shares * v[: t + 1]).sum(0) / shares.sum(0))
    return sigmoid(r) * rows


def time_mix5(att, u, version):
    """Versions 5 and 6."""
    n_head = len(att["time_decay"])
    decay = np.tile(att["time_decay"][..., 0], (len(u), 1, 1))
    if version == 6:
        z = np.split(np.tanh(att("time_maa_w1", att.blend(u, "x"))), 5, axis=1)
        x = {c: lerp(u, att[f"time_maa_{c}"] + z[i] @ att["time_maa_w2"][i].T) for i, c in enumerate("wkvrg")}
        change = att("time_decay_w2", np.tanh(att("time_decay_w1", x["w"])))
        decay = np.exp(-np.exp(decay + change.reshape(decay.shape)))
    else:
        x = {letter: att.blend(u, letter) for letter in ("rkv" if version == 5.1 else "rkvg")}
    r, k, v = (each.reshape(len(u), n_head, -1) for each in projections(att, x))
    bonus, state, rows = att["time_first" if version == 5.1 else "time_faaaa"], 0, []
    for t in range(len(u)):
        outer = k[t, :, :, None] * v[t, :, None, :]
        rows.append(np.einsum("hi,hij->hj", r[t], bonus * outer + state))
        state = outer + decay[t, :, :, None] * state
    y = att.group_norm(np.array(rows), 64e-5 if version == 6 else 1e-5)
    return y if version == 5.1 else y * (gate := att("gate", x["g"])) * sigmoid(gate)


def time_mix7(att, u, values):
    x = {letter: lerp(u, amount) for letter, amount in zip("rwkvag", att["x_rwkvag"], strict=True)}
    r, k, v = projections(att, x)
    w = np.exp(-np.exp(-0.5) * sigmoid(att["w0"] + att("w2", np.tanh(att("w1", x["w"])))))
    a = sigmoid(att["a0"] + att("a2", att("a1", x["a"])))
    if values:
        v = v + (values[0] - v) * sigmoid(att["v0"] + att("v2", att("v1", x["v"])))
    values.append(v)
    flat = r, k * (1 + (a - 1) * att["k_a"]), v, w, a, k * att["k_k"]
    r, k, v, w, a, n = (each.reshape(len(u), *att["r_k"].shape) for each in flat)
    n = n / np.linalg.norm(n, axis=-1, keepdims=True)
    state, rows = np.zeros((*r.shape[1:], r.shape[-1])), []
    for t in range(len(u)):
        erased = state @ n[t, :, :, None] * (n * a)[t, :, None]
        state = state * w[t, :, None] - erased + v[t, :, :, None] * k[t, :, None]
        rows.append(np.einsum("hij,hj->hi", state, r[t]))
    own = (v * (r * k * att["r_k"]).sum(-1, keepdims=True)).reshape(u.shape)
    return (att.group_norm(np.array(rows), 64e-5) + own) * att("g2", sigmoid(att("g1", x["g"])))


def last_logits(weights, version, ids):
    model, values = Layer(weights, ""), []
    x = model.norm("blocks.0.ln0", weights["emb.weight"][ids])
    for i in range(count_layers(weights)):
        att, ffn = Layer(weights, f"blocks.{i}.att."), Layer(weights, f"blocks.{i}.ffn.")
        u = model.norm(f"blocks.{i}.ln1", x)
        if version == 7:
            x = x + att("output", time_mix7(att, u, values))
        else:
            x = x + att("output", time_mix4(att, u) if version == 4 else time_mix5(att, u, version))
        u = model.norm(f"blocks.{i}.ln2", x)
        y = ffn("value", np.maximum(ffn("key", ffn.blend(u, "k")), 0) ** 2)
        x = x + (y if version == 7 else y * sigmoid(ffn("receptance", ffn.blend(u, "r"))))
    return model("head", model.norm("ln_out", x[-1]))
