"""The ServerApp and the ClientApp for Flower's deployment mode."""

import os
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from weights import initial, touched

server = ServerApp()
client = ClientApp()


@server.main()
def run(grid: Grid, context: Context) -> None:
    def note_round(number: int, _: ArrayRecord) -> None:
        if number:
            with Path(os.environ["MARKS"]).open("a") as marks:  # Flower passes its log on only every few seconds
                print("round ended", file=marks)

    clients = int(os.environ["CLIENTS"])
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
    strategy.start(grid, ArrayRecord(initial(float(os.environ["MEGABYTES"]))), 10**6, evaluate_fn=note_round)


@client.train()
def train(message: Message, context: Context) -> Message:
    arrays = ArrayRecord(list(map(touched, message.content["arrays"].to_numpy_ndarrays())))
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message)
