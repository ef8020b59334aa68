"""A server whose worker goes away and comes back."""

from support.server import ENDLESS, events, eventually, serving
from support.workers import running_worker

TEXT = "/v1/completions"
GREEDY = {"prompt": "Hello", "input": "Hello", "temperature": 0, "max_tokens": 8, "ignore_eos": True}


def test_a_server_reports_a_lost_worker_and_recovers(worker, tiny_folder):
    address = worker.address
    with serving(tiny_folder, "--rpc", address, "-c", 16384) as server:

        def health():
            return server.get("/health").status_code

        expected = server.post(TEXT, json=GREEDY).json()["choices"]
        with server.stream("POST", TEXT, json=ENDLESS | {"stream": True}) as response:
            next(stream := events(response))
            worker.kill()
            assert [*stream][-1]["error"]["code"] == "model_unavailable"
        for response in (
            server.get("/health"),
            server.post(TEXT, json=GREEDY),
            server.post("/v1/embeddings", json=GREEDY),
        ):
            assert response.status_code == 503 and address in response.text
        assert server.post("/api/v1/generate", json=GREEDY).json()["detail"]["type"] == "service_unavailable"

        with running_worker(int(address.rpartition(":")[2])):
            eventually(lambda: health() == 200)
            assert server.post(TEXT, json=GREEDY).json()["choices"] == expected
        eventually(lambda: health() == 503)  # with no request to notice it
