import json
import shutil

import framework


def test_ends_and_suppressed_tokens_hold_and_survive_conversion(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    config = {"eos_token_id": [10, 11, 12, 13, 14], "suppress_tokens": [20]}
    (folder / "generation_config.json").write_text(json.dumps(config))
    framework.convert(folder, tmp_path / "model.gguf")
    for path in folder, tmp_path / "model.gguf":
        with framework.load(path) as model:
            for end in config["eos_token_id"]:
                done = model.generate("a", max_tokens=3, logit_bias={end: 100})
                assert (done.tokens, done.finish_reason) == ([], "stop")
            assert model.generate("a", max_tokens=2, logit_bias={20: 200, 21: 100}).tokens == [21, 21]
