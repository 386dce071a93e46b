"""Where each target starts, and the words that mutation may put in."""

import gzip
import io
import json

import numpy as np
from PIL import Image

from tests.fuzz.targets import CSV, JSON, LINES, NPY
from tests.support.sounds import sound_file, tone

_ROWS = [[1, 2.5, 3], [4, 5, 6]]
_RECORD = {"a": 1, "b": 0.5, "city": "é", "day": "2024-02-29T10:00:00"}
_TABLE = "a,b,city,day\n1,0.5,Oslo,2024-02-29\n2,,=1+1,2024-03-01T10:00:00+01:00\n"
_ACCEPTS = [JSON, CSV, NPY, LINES, "text/plain", "text/tab-separated-values", "application/x-npz"]


def lines(*parts):
    return b"\n".join(line if isinstance(line, bytes) else line.encode() for line in parts)


def _form(**fields):
    head = '--x\r\nContent-Disposition: form-data; name="{}"\r\nContent-Type: {}\r\n\r\n{}\r\n'
    return "".join(head.format(name, *field) for name, field in fields.items()) + "--x--\r\n"


def npy_input(descr, shape, content=b"\1\0\0\0", accept=JSON, version="0"):
    return lines(accept, version + repr({"descr": descr, "fortran_order": False, "shape": shape}), content)


def _envelope(document, *tail, parameters=""):
    return lines(parameters, json.dumps(document), *tail)


def _tensor(name, datatype, shape, data):
    content = {"parameters": {"binary_data_size": data}} if isinstance(data, int) else {"data": data}
    return {"name": name, "datatype": datatype, "shape": shape, **content}


def _picture(format, mode, **settings):
    (exif := Image.Exif())[0x0112] = 6  # it lies on its side
    pixels = Image.fromarray(np.arange(12 * 17, dtype=np.uint8).reshape(12, 17))
    pixels.convert(mode).save(buffer := io.BytesIO(), format, exif=exif, **settings)
    return buffer.getvalue()


_STEREO = np.stack([tone(0.01), tone(0.01, pitch=1000)], axis=1)
_FORM = "multipart/form-data; boundary=x"
_FRAME = {"columns": list(_RECORD), "index": [0], "data": [list(_RECORD.values())]}
_FIELDS = [("a", "<i8"), ("b", ">f4"), ("city", "<U2"), ("day", "<M8[s]")]
_V2_COLUMNS = [
    _tensor("a", "INT8", [1], [1]),
    _tensor("city", "BYTES", [1, 1], 6),
    _tensor("day", "BYTES", [1], ["2024-02-29"]),
]

SEEDS = {
    "media": [
        *(lines(JSON, f"{accept}; charset=utf-16;q=.5, */*;q=0", "", str(_ROWS)) for accept in _ACCEPTS),
        lines(f'{CSV}; charset="latin-1"', f"{CSV}; header=present; delimiter=;", "identity", _TABLE),
        lines(LINES, f"text/*, {JSON}; nonfinite=literal", "packed", json.dumps(_RECORD)),
        lines("", "*", "gzip", gzip.compress(b"[1,2,3]", mtime=0)),
        lines("text/plain; charset=utf-8", "image/png", "utf-8", "é"),
        lines("application/x-www-form-urlencoded", "", "", "data=%5B1,2,3%5D&b=1"),
        lines(_FORM, "", "", _form(data=(CSV, _TABLE))),
        lines(
            _FORM, CSV, "packed", _form(a=("", "1"), city=("text/plain", "x"), day=(JSON, '["2024-02-29"]'))
        ),
    ],
    "csv": [
        *(lines("", accept, _TABLE) for accept in _ACCEPTS),
        lines("", CSV, "1,2,3\r\n4,5e3,NaN\r\n"),
        lines("header=present", f"{CSV};header=present", ',x,y,z\n0,true,"2",3\n'),
        lines("delimiter=;;decimal=,;dates=dmy", "", '1;0,5;"a""\nb";29/02/2024\n'),
        lines("charset=utf-16;empty_rows=keep", "", "1\t2\t3\n\n4\t5\t6".encode("utf-16")),
        lines("", "", "\ufeffsep=;\n1;2;3\n"),
    ],
    "npy": [
        *(npy_input(_FIELDS, (2,), b"a\0\0\0\0\0\0\0", accept, "2") for accept in _ACCEPTS),
        *(npy_input("<f4", (2, 3), accept=accept) for accept in _ACCEPTS),
        *(
            npy_input(descr, (1, 3))
            for descr in ("|b1", ">i8", "<U1", "|S2", "<c8", "<M8[D]", "<m8[s]", "|O")
        ),
        npy_input("<f2", (), version="1"),
        lines("", b"\x93NUMPY\1\0\x02\0{}"),
    ],
    "fast": [
        *(json.dumps(value).encode() for value in (_ROWS, [_RECORD], {"a": [*range(20)], "b": [[0.5] * 20]})),
        b"[[[1,-0.0]],[[9007199254740993,1e39]]]",
        b"1,2.5\r\n3,4\r\n",
        b"a,b\n1,2\n3,-4e2\n",
        b"[1,2]\n[3,4.5]\n",
    ],
    "envelopes": [
        *(
            _envelope({key: value})
            for key in ("instances", "inputs", "input_data", "samples", "dataframe_records", "data")
            for value in (_ROWS, [_RECORD])
        ),
        _envelope({"dataframe_split": _FRAME, "params": {}}),
        _envelope({"input_data": _FRAME}, parameters="envelope=azureml"),
        _envelope({"signature_name": "", "inputs": {"x": [{"b64": "YQ=="}]}}),
        _envelope({"inputs": "text", "parameters": {}}, parameters="envelope=huggingface"),
        _envelope({"id": "7", "inputs": [_tensor("x", "FP32", [2, 3], _ROWS)]}),
        _envelope({"inputs": [_tensor("x", "FP64", [7, 3], [*range(21)])]}),
        _envelope(
            {"inputs": [_tensor("x", "FP16", [1, 3], 6)], "parameters": {"binary_data_output": True}},
            b"abcdef",
        ),
        _envelope(
            {"inputs": _V2_COLUMNS, "outputs": [{"name": "city", "parameters": {"binary_data": True}}]},
            b"\2\0\0\0\xc3\xa9",
        ),
    ],
    "pictures": [
        *(_picture(format, "RGB") for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")),
        _picture("JPEG", "CMYK", progressive=True),
        _picture("PNG", "P", transparency=1),
        _picture("PNG", "I;16"),
        _picture("WEBP", "RGBA", lossless=True),
        _picture("BMP", "P"),
        _picture("TIFF", "I;16"),
        _picture("TIFF", "L", compression="tiff_lzw"),
    ],
    "sound": [
        *(sound_file(_STEREO, 16_000, format) for format in ("WAV", "WAVEX", "FLAC", "OGG", "MP3")),
        *(sound_file(tone(0.01), 11_025, "WAV", kind) for kind in ("FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM")),
        sound_file(tone(0.05), 16_000, "OGG", "OPUS"),
    ],
}

_NUMBERS = "0 -0 -1 1e39 1e999 1e-999 9007199254740993 9223372036854775808 18446744073709551616 NaN Infinity"
_JSON = f'{_NUMBERS} null true false [] {{}} [[]] ],[ "" "\\ud800" "\\u0000" \ufeff'
_PARAMETERS = (
    "charset= header= present absent delimiter= tab decimal= comma dates= dmy mdy empty_rows= keep skip "
    "nonfinite=literal formulas=keep sparse=csr utf-8-sig utf-16 utf-32 utf-7 cp1252 shift_jis ascii idna "
    "punycode unicode_escape rot13 hex undefined"
)
_TYPES = (
    " ".join(_ACCEPTS) + " application/vnd.apache.arrow.stream application/x-parquet image/png image/jpeg"
)

WORDS = {
    "media": f"{_PARAMETERS} {_TYPES} ;q= */* boundary= name*= name*0*= filename= utf-8'' =?utf-8?b? "
    "x-gzip application/octet-stream file-path/raw-bytes tensor/pt +json envelope=v2",
    "csv": f'{_PARAMETERS} {_NUMBERS} {_TYPES} NA null true "" sep= \ufeff 0001-01-01 T24:00 Z +23:59 '
    "9999-12-31 31.12.2024 .123456789 ٣ ² 1_0",
    "npy": f"{_NUMBERS} {_TYPES} True None () (0,) (2,) [] ('a','<f4',(2,)) ('','|V4') <f16 <c32 <U0 |S0 |V4 "
    "<M8 <M8[Y] <M8[as] <M8[0s] <M8[s/0] <m8[W] <m8[M] [2s] >u8 2f4 f4,i4 \\ud800 1L",
    "fast": f"{_JSON} \\u005b 1.0 1E2 01 .5 +1",
    "envelopes": f"{_JSON} BOOL UINT8 UINT64 INT64 FP16 BF16 FP64 BYTES envelope= v2 mlflow kserve tfserving "
    'huggingface azureml cortex "content_type":"pd" "content_type":"np" "content_type":"str" "b64": '
    '"parameters":{} "params": "outputs": "columns": "index": "data": "shape":[] "id": "binary_data_size":',
    "pictures": "IHDR PLTE tRNS IDAT IEND acTL fcTL eXIf iCCP zTXt VP8X VP8L ALPH ANIM EXIF Exif MPF Adobe",
    "sound": "RIFF WAVE fmt fact data LIST PEAK fLaC OggS OpusHead vorbis ID3 TAG Xing Info VBRI LAME",
}
