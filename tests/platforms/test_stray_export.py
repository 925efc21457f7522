from nightgate_serving.config.unnumbered import stand_in_base


def test_a_stray_export_does_not_hide_numbered_versions(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (folder / "saved_model.pb").touch()
    assert (stand_in_base(folder) / "1").resolve() == folder
    (folder / "7").mkdir()
    (folder / "7/saved_model.pb").touch()
    assert stand_in_base(folder) is None
