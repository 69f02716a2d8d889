"""Scenarios that use h5pyd, hsload and hsget."""

import h5py
import h5pyd
import numpy as np

ROW_TYPE = np.dtype([("name", "S8"), ("count", "<i4"), ("price", "<f8")])
ROWS = np.array([(f"row{index}", index, index / 4) for index in range(40)], ROW_TYPE)
MATRIX = np.arange(40 * 30, dtype="<i4").reshape(40, 30)


def record_tree(session, group):
    """Record everything under an h5pyd or h5py group."""
    session.record(f"attributes of {group.name}", sorted(group.attrs))
    for name in sorted(group.attrs):
        session.record(name, group.attrs[name])
    if isinstance(group, h5pyd.Dataset | h5py.Dataset):
        session.record("layout", [group.shape, group.maxshape, group.compression, group.fillvalue])
        session.record("values", group[()])
    elif isinstance(group, h5pyd.Datatype | h5py.Datatype):
        session.record("type", str(group.dtype))
    else:
        for name in sorted(group):
            link = group.get(name, getlink=True)
            session.record(name, [type(link).__name__, getattr(link, "path", None)])
            if type(link).__name__ == "HardLink":
                record_tree(session, group[name])


def record_domain(session, domain=None):
    with session.open_file("r", domain) as file:
        record_tree(session, file)


def write_hierarchy(session):
    with session.open_file("w") as file:
        group = file.create_group("outer/inner")
        file["hard"] = group
        file["soft"] = h5pyd.SoftLink("/outer/inner")
        file.create_group("elsewhere")["external"] = h5pyd.ExternalLink("/other.h5", "/outer")
        file["row_type"] = ROW_TYPE
        file["row_type"].attrs["version"] = 2
        file.create_group("removed").attrs["value"] = 1
        group.attrs.update({"scalar": 1.5, "text": "héllo", "array": MATRIX[:3], "rows": ROWS[:2]})
        file["outer"].attrs["removed"] = 1
        file.flush()
        record_domain(session)
        del file["removed"], file["outer"].attrs["removed"]
    record_domain(session)
    with session.open_file("a") as file:
        file.create_group("removed").attrs["value"] = 2
        file["outer"].attrs["removed"] = [1, 2, 3]
    record_domain(session)


def write_selections(session):
    with session.open_file("w") as file:
        file.create_dataset("matrix", (40, 30), "<i4", chunks=(16, 16), fillvalue=-1, compression="gzip")
    with session.open_file("a") as file:
        file["matrix"][2:20, 3:25] = MATRIX[2:20, 3:25]
    with session.open_file("a") as file:
        file["matrix"][1:30:3, ::4] = MATRIX[1:30:3, ::4] * 2
    with session.open_file("r") as file:
        session.record("strided", file["matrix"][::7, 1::5])
        session.record("index list", file["matrix"][[1, 17, 39], :])
    record_domain(session)


def write_types_and_filters(session):
    with session.open_file("w") as file:
        file["row_type"] = ROW_TYPE
        file.create_dataset("rows", data=ROWS, dtype=file["row_type"], chunks=(16,))
        file.create_dataset("scalar", data=42)
        file.create_dataset("booleans", data=MATRIX[0] % 2 == 0)
        file.create_dataset("unwritten", (20,), "<f4", chunks=(8,), fillvalue=0.5)
        for name, options in {
            "gzip": {"compression": "gzip", "compression_opts": 9},
            "shuffled": {"compression": "gzip", "shuffle": True},
            "lz4": {"compression": "lz4"},
        }.items():
            file.create_dataset(name, data=MATRIX, chunks=(20, 15), **options)
        texts = file.create_dataset("texts", (6,), h5pyd.special_dtype(vlen=str), chunks=(4,))
        texts[1:5] = ["a", "", "ünïcode", "long" * 100]
        ragged = file.create_dataset("ragged", (3,), h5pyd.special_dtype(vlen=np.dtype("<i4")))
        ragged[0], ragged[2] = MATRIX[0, :3], MATRIX[1]
    record_domain(session)


def update_table(session):
    with session.open_file("w") as file:
        file.create_table("table", dtype=ROW_TYPE, chunks=(16,)).append(ROWS[:25])
    with session.open_file("a") as file:
        file["table"].append(ROWS[25:])
    with session.open_file("a") as file:
        table = file["table"]
        session.record("matches", list(table.read_where("count > 30")))
        session.record("updated", table.update_where("count < 20", {"price": 99.5}))
        session.record("none updated", table.update_where("count > 1000", {"price": 0}))
    record_domain(session)


def create_source_file(path):
    with h5py.File(path, "w") as file:
        file.attrs["title"] = "source"
        file.create_dataset("group/contiguous", data=MATRIX).attrs["unit"] = "m"
        file.create_dataset("group/compressed", data=MATRIX, chunks=(10, 10), compression="gzip")
        file.create_dataset("rows", data=ROWS, chunks=(16,))
        file["soft"] = h5py.SoftLink("/rows")


def copy_with_hsload_and_hsget(session):
    create_source_file(session.output_directory / "source.h5")
    session.run_program("hsload", "--retries", "0", "source.h5", session.domain)
    session.run_program("hsget", session.domain, "copy.h5")
    with h5py.File(session.output_directory / "copy.h5") as file:
        assert np.array_equal(file["group/compressed"], MATRIX)
        record_tree(session, file)


def link_with_hsload(session, hsload_path):
    path = session.bucket_directory / "linked-source.h5"
    with h5py.File(path, "w") as file:
        # Stock HSDS 1.0.3 refuses what hsload sends to link a contiguous dataset.
        file.create_dataset("compressed", data=MATRIX, chunks=(20, 15), compression="gzip")
        file.create_dataset("many_chunks", data=MATRIX, chunks=(5, 5))
    link_path = f"{session.bucket_directory.name}/{path.name}"
    session.run_program(hsload_path, "--link", "--linkpath", link_path, path, session.domain)
    with session.open_file("r") as file:
        for name in ("compressed", "many_chunks"):
            assert np.array_equal(file[name][...], MATRIX)
            assert not list((session.bucket_directory / "db").glob(f"*/d/{file[name].id.id[20:]}/[0-9]*"))
    record_domain(session)
    path.unlink()  # it has timestamps


def list_folders(session):
    session.open_folder("/folder/", "w").close()
    session.open_folder("/folder/nested/", "w").close()
    for name in ("a.h5", "b.h5", "nested/c.h5"):
        session.open_file("w", f"/folder/{name}").close()
    with session.open_folder("/folder/", "a") as folder:
        session.record("names", list(folder))
        del folder["a.h5"]
    with session.open_folder("/folder/") as folder:
        session.record("names", list(folder))
    session.send_request("GET", "/domains?pattern=b*", domain="/folder/")
    session.send_request("DELETE", "/", domain="/folder", status=409)
    session.send_request("DELETE", "/", domain="/folder/nested/c.h5")
    session.send_request("DELETE", "/", domain="/folder/nested")
    session.send_request("GET", "/domains", domain="/folder/")
    session.send_request("GET", "/domains", domain="/")
