from tools.dashboards.files import generate_files

for path, text in generate_files().items():
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
