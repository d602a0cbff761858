"""The cloud's parts, joined up. The handlers for gRPC, the dashboard and the metrics all work through these."""

from cloud_service.alerts import Alerts
from cloud_service.auth import Auth
from cloud_service.rounds.control import JobControl
from cloud_service.rounds.coordinator import Coordinator
from cloud_service.rounds.dispatch import AnswerReceiver, Dispatcher
from cloud_service.rounds.presence import Clocks, Presence, Signals
from cloud_service.store.store import Store
from cloud_service.transfers import Downloads, Uploads


class Cloud:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.signals = Signals()
        self.presence = Presence(self.signals)
        clocks = Clocks(self.signals)
        self.alerts = Alerts(store, clocks, self.signals)
        self.control = JobControl(store, clocks, self.signals)
        self.auth = Auth(store, self.control, self.signals)
        self.coordinator = Coordinator(store, self.presence, clocks, self.control, self.signals)
        self.dispatcher = Dispatcher(store, self.auth, self.presence, self.alerts, self.signals)
        self.receiver = AnswerReceiver(store, self.dispatcher, clocks, self.control, self.signals)
        self.downloads = Downloads(store, self.control)
        self.uploads = Uploads(store, self.auth, self.dispatcher, self.downloads, self.signals)
