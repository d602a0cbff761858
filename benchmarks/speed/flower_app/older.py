"""A server or a client of Flower's older gRPC API: `older.py server|client ADDRESS`."""

import os
import sys
from typing import Any

import flwr
from weights import initial, touched


class Client(flwr.client.NumPyClient):
    def fit(self, parameters: list[Any], config: Any) -> tuple[list[Any], int, dict[str, float]]:
        return list(map(touched, parameters)), 1, {}


class Strategy(flwr.server.strategy.FedAvg):
    def evaluate(self, server_round: int, parameters: Any) -> None:
        if server_round:
            print("round ended")


def serve(address: str) -> None:
    clients = int(os.environ["CLIENTS"])
    strategy = Strategy(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=flwr.common.ndarrays_to_parameters(initial(float(os.environ["MEGABYTES"]))),
    )
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(10**6), strategy=strategy)


if __name__ == "__main__":
    if sys.argv[1] == "server":
        serve(sys.argv[2])
    else:
        flwr.client.start_client(server_address=sys.argv[2], client=Client().to_client(), insecure=True)
