"""Counts how often a file in a legacy encoding that no job names is read rightly, refused or misread."""

import random
import tempfile
from collections import Counter
from pathlib import Path

from edge_service.inputs.base import read_text
from protofed.errors import BadInput

FILES = 100
PHRASES = {
    "gb18030": "温度,压力,电流,冷却水泵漏水,轴承异响,更换密封圈,皮带断裂,电机过热,阀门卡住,清洗滤芯,振动过大,停机检查",
    "cp950": "溫度,壓力,電流,冷卻水泵漏水,軸承異音,更換密封圈,皮帶斷裂,馬達過熱,閥門卡住,清洗濾芯,振動過大,停機檢查",
    "cp932": "温度,圧力,電流,ポンプの水漏れ,軸受から異音,シールを交換,ベルト切れ,モーター過熱,弁が固着,振動が大きい",
    "cp949": "온도,압력,전류,펌프 누수,베어링 소음,씰 교체,벨트 끊어짐,모터 과열,밸브 고착,필터 청소,진동 증가",
    "cp1252": "Temp °C,Fläche m²,Weg µm,Kühler undicht,Lüfter läuft nicht,Öl prüfen,fuite côté pompe,válvula dañada",
    "cp1250": "ciśnienie,prąd,łożysko hałasuje,wyciek z węża,pęknięty pasek,čerpadlo teče,výměna těsnění,otáčky",
    "cp1251": "температура,давление,ток,течь насоса,шум подшипника,замена уплотнения,обрыв ремня,перегрев двигателя",
}
PHRASES["euc_jp"] = PHRASES["cp932"]


def logger(phrases: list[str], draw: random.Random) -> str:
    rows = [f"{second},{draw.random():.3f},{draw.random():.3f}" for second in range(50)]
    return "\r\n".join([",".join(["Time", *draw.sample(phrases, 2)]), *rows])


def orders(phrases: list[str], draw: random.Random, count: int) -> str:
    return "\r\n".join(["id,text", *(f"{number},{draw.choice(phrases)}" for number in range(count))])


def conll(phrases: list[str], draw: random.Random) -> str:
    """Three texts. Chinese and Japanese have a character on each line."""
    texts = draw.sample(phrases, 3)
    unspaced = not any(" " in phrase for phrase in phrases)
    return "\n".join("".join(f"{token} O\n" for token in (text if unspaced else text.split())) for text in texts)


def outcome(path: Path, text: str, encoding: str) -> str:
    path.write_bytes(text.encode(encoding))
    try:
        return "right" if read_text(path) == text else "wrong"
    except BadInput:
        return "refused"


def main() -> None:
    draw = random.Random(0)
    print(f"Right / refused / wrong, of {FILES} files each")
    print("| Encoding | Two headings over numbers | 1 work order | 20 work orders | CoNLL of 3 texts |")
    with tempfile.TemporaryDirectory() as folder:
        for encoding, listed in PHRASES.items():
            words = listed.split(",")
            files = [
                (logger(words, draw), orders(words, draw, 1), orders(words, draw, 20), conll(words, draw))
                for _ in range(FILES)
            ]
            kinds = zip(*files, strict=True)
            counts = [Counter(outcome(Path(folder, "file"), text, encoding) for text in kind) for kind in kinds]
            print(f"| {encoding} |", *(f"{n['right']} / {n['refused']} / {n['wrong']} |" for n in counts))


if __name__ == "__main__":
    main()
