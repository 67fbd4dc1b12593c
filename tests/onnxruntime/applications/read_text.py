import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rapidocr import RapidOCR

page = Image.new("RGB", (640, 200), "white")
for row, line in enumerate(["Compile a model once.", "Invoice 20417: 38.50", "Ship one file"]):
    ImageDraw.Draw(page).text((20, 20 + 55 * row), line, "black", ImageFont.load_default(34))
result = RapidOCR()(np.array(page))
np.savez("answers", lines=result.txts, boxes=result.boxes, scores=result.scores)
