"""The cloud's parts, joined up."""

from cloud_service.alerts import Alerts
from cloud_service.rounds.clocks import Clocks
from cloud_service.rounds.dispatch import Dispatcher
from cloud_service.rounds.driver import Driver
from cloud_service.rounds.presence import Presence
from cloud_service.rounds.reports import Reports
from cloud_service.rounds.signals import Signals
from cloud_service.rounds.steering import Steering
from cloud_service.security.roster import Roster
from cloud_service.store.store import Store
from cloud_service.transfers.downloads import Downloads
from cloud_service.transfers.uploads import Uploads


class Cloud:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.signals = Signals()
        self.presence = Presence(self.signals)
        clocks = Clocks(self.signals)
        self.alerts = Alerts(store, clocks, self.signals)
        self.steering = Steering(store, clocks, self.signals)
        self.roster = Roster(store, self.steering, self.signals)
        self.driver = Driver(store, self.presence, clocks, self.steering, self.signals)
        self.dispatcher = Dispatcher(store, self.roster, self.presence, self.alerts, self.signals)
        self.reports = Reports(store, self.dispatcher, clocks, self.steering, self.signals)
        self.downloads = Downloads(store, self.steering)
        self.uploads = Uploads(store, self.roster, self.dispatcher, self.downloads, self.signals)
