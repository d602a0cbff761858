"""The cloud's parts, joined up."""

from cloud_service.alerts import Alerts
from cloud_service.auth import Roster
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
        self.steering = JobControl(store, clocks, self.signals)
        self.roster = Roster(store, self.steering, self.signals)
        self.driver = Coordinator(store, self.presence, clocks, self.steering, self.signals)
        self.dispatcher = Dispatcher(store, self.roster, self.presence, self.alerts, self.signals)
        self.reports = AnswerReceiver(store, self.dispatcher, clocks, self.steering, self.signals)
        self.downloads = Downloads(store, self.steering)
        self.uploads = Uploads(store, self.roster, self.dispatcher, self.downloads, self.signals)
