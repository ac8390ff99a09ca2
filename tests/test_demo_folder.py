"""The demo replaces its earlier output, and never deletes a folder of the user's."""

from support import ROOT, python


def test_the_demo_deletes_only_a_folder_that_it_made():
    source = """
    import sys
    from pathlib import Path

    import pytest

    sys.path.insert(0, sys.argv[1])
    import demo

    file = Path("demo_output/weights.pt")
    file.parent.mkdir()
    file.touch()
    with pytest.raises(SystemExit, match="Move or delete it"):
        demo.main()
    assert file.exists()

    file.parent.rename("moved")
    demo.make_output_folder()
    file.touch()
    demo.make_output_folder()
    assert file.parent.is_dir() and not file.exists()
    """
    python(source, ROOT / "examples", KERAS_BACKEND="torch")
