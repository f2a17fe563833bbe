"""RLDS datasets as TFDS lays them out."""

import json
import zlib

import numpy as np

from reference.tfrecord import framed, serialize


def write_rlds(folder, splits, encoding="none"):
    """Each split is a list of shards, a shard a list of episodes, and an episode {key: array, or list of images}."""
    folder.mkdir(parents=True)
    steps, listed = {}, []
    for split, shards in splits.items():
        listed.append({"name": split, "shardLengths": [str(len(shard)) for shard in shards]})
        for number, shard in enumerate(shards):
            with (folder / f"arm-{split}.tfrecord-{number:05}-of-{len(shards):05}").open("wb") as file:
                for episode in shard:
                    file.write(framed(serialize({f"steps/{k}": _stored(v, encoding) for k, v in episode.items()})))
                    for key, values in episode.items():
                        _declare(steps, key, values, encoding)
    features = {"featuresDict": {"features": {"steps": {"sequence": {"feature": steps, "length": "-1"}}}}}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps({"name": "arm", "splits": listed}))
    return folder


def _stored(values, encoding):
    if not isinstance(values, np.ndarray):
        return "strings", values
    if encoding != "none":
        return "strings", [zlib.compress(row.tobytes()) if encoding == "zlib" else row.tobytes() for row in values]
    is_real = values.dtype.kind == "f"
    return ("floats", values.ravel().tolist()) if is_real else ("integers", values.astype(int).ravel().tolist())


def _declare(feature, key, values, encoding):
    for name in key.split("/"):
        feature = feature.setdefault("featuresDict", {"features": {}})["features"].setdefault(name, {})
    if isinstance(values, np.ndarray):
        shape = {"dimensions": list(map(str, values.shape[1:]))} if values.ndim > 1 else {}
        feature["tensor"] = {"shape": shape, "dtype": values.dtype.name, "encoding": encoding}
    else:
        feature["image"] = {"dtype": "uint8", "encodingFormat": "jpeg"}
