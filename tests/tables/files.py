import io

import pandas as pd


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(**sheets):
    def write(buffer):
        with pd.ExcelWriter(buffer) as book:
            for name, frame in sheets.items():
                frame.to_excel(book, sheet_name=name, index=False, startrow=2)

    return saved(write)
