"""Rebuild the case studies and two demo studies, and copy their PDFs and the README's image into this directory."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

HERE = Path(__file__).parent
STUDIES = ("donkeys", "cancerseek", "methylation", "gbsg", "hormones")
SCORE_STUDY = HERE.parents[1] / "reports/studies/gbsg.toml"
PREVIEW_PAGES = (("cancerseek", 1), ("methylation", 4), ("field-card", 1))

with tempfile.TemporaryDirectory() as name:
    directory = Path(name)
    subprocess.run([sys.executable, "-m", "fitbrief", "build", *STUDIES, "-o", directory], check=True)
    for study in STUDIES:
        shutil.copy(directory / study / "report.pdf", HERE / f"{study}.pdf")
    shutil.copy(directory / "donkeys" / "field-card.pdf", HERE)
    (score_study := directory / "score.toml").write_text(
        f"{SCORE_STUDY.read_text()}\n[analysis]\npoints = 7\n"
    )
    subprocess.run([sys.executable, "-m", "fitbrief", "build", score_study, "-o", directory], check=True)
    shutil.copy(directory / "score" / "points-card.pdf", HERE)
    pages = []
    for document, page in PREVIEW_PAGES:
        options = ["-png", "-singlefile", "-r", "70", "-f", str(page)]
        subprocess.run(["pdftoppm", *options, HERE / f"{document}.pdf", directory / document], check=True)
        pages.append(ImageOps.expand(Image.open(directory / f"{document}.png"), 3, "#c9cfd4"))
    preview = Image.new("RGB", (sum(page.width for page in pages), pages[0].height), "white")
    for k, page in enumerate(pages):
        preview.paste(page, (k * page.width, 0))
    preview.save(HERE / "pages.png", optimize=True)
