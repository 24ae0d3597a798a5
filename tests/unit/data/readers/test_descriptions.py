from pathlib import Path

import pytest

from fdd_cli.data.readers.descriptions import get_class_texts
from fdd_cli.utils.errors import InputError
from tests.support.datasets import CLASSES


@pytest.mark.parametrize(
    "content",
    [
        'Back Pack,"a bag, worn"\nmug,\n',
        "\ufeffClass;Description\r\nback_pack;a bag, worn;\r\n\r\n",
        'label\ttext\nback-pack\t"a bag,\nworn"\n',
        'Classes of 2024,,\n# Exported today\n,,\nclass,description,\nback_pack,"a bag, worn",\n',
        "sep=|\nclass|description\nback_pack|a bag, worn\n",
        "Description;Checked by;Class\na bag, worn;mug;back_pack\n",
        ',class,notes,description\n0,back_pack,new,"a bag, worn"\n',
        "1;;back_pack;a bag, worn\n2;;mug;\n",
        "a bag, worn\tback_pack\n",
        "Klasse;Beschreibung\nback_pack;a bag, worn\ncafé;\nmug;\n",
        'class,description\n"back_pack,""a bag, worn"""\nmug,\n',
        "class,description;\nback_pack,;a bag, worn\nmug,;\n",
    ],
)
def test_description_file_dialects(content):
    Path("about.csv").write_bytes(content.encode())
    assert get_class_texts(CLASSES, "about.csv") == ["a bag, worn", "café", "mug"]


@pytest.mark.parametrize(
    ("classes", "content", "expected"),
    [
        (["0", "1"], ",class,description\n0,1,one\n1,0,zero\n", ["zero", "one"]),
        (["text", "photo"], "label,text\ntext,a page\nphoto,a scene\n", ["a page", "a scene"]),
        (["cat", "dog"], "cat,not a pet; dog\ndog,a pet\n", ["not a pet; dog", "a pet"]),
    ],
)
def test_class_names_in_other_cells_do_not_change_the_class_column(classes, content, expected):
    Path("about.csv").write_text(content, "utf-8")
    assert get_class_texts(classes, "about.csv") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("mugg,a cup\ncafé,a bar\n", "Row 1 .* Did you mean mug"),
        ("mug,a cup\nMug,a beaker\n", "Row 2 .* again"),
        ("mug,a cup, white\n", "Row 1 .* Quote"),
        ('mug,"a cup\ncafé,a bar\n', "Row 1 .* quotation mark"),
        ("mug," + "long " * 50, "200 characters"),
        ("beaker,a cup\n", "describes none"),
        ("class,description\nmug,\n", "no descriptions"),
        ("class,short,long\nmug,a cup,a tall cup\n", "Row 2 .* header 'description'"),
        ("class,description\nbeaker,a cup\nmug,a cup\n", "Row 2 .* Unknown class 'beaker'"),
        ("", "describes none"),
    ],
)
def test_invalid_description_is_rejected_with_the_cause(content, message):
    Path("about.csv").write_text(content, "utf-8")
    with pytest.raises(InputError, match=message):
        get_class_texts(CLASSES, "about.csv")
