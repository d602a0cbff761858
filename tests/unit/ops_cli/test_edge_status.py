from edge_service.disputes import Dispute, write_disputes
from edge_service.state import Membership
from ops_cli.edge_status import print_site, site_document
from protofed.job.spec import JobSpec


def test_a_plant_sees_the_annotations_that_the_model_disputes(tmp_path, capsys):
    learner = {"name": "entities", "types": ["Part", "Action"]}
    job = JobSpec.check({"name": "orders", "rounds": 1, "scenario": {"source": "inbox"}, "learner": learner})
    (folder := tmp_path / "jobs/1").mkdir(parents=True)
    (tmp_path / "edge.json").touch()
    Membership(job, tmp_path / "inbox").write(folder)
    assert site_document(tmp_path)["jobs"][0]["disputes"] == []
    write_disputes(folder, [Dispute("replace\nthe pump", "pump", "Action", "Part", 0.97)])
    print_site(site_document(tmp_path))
    assert " ".join(capsys.readouterr().out.splitlines()[-1].split()) == "pump Action Part (97%) replace the pump"
