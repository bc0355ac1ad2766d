"""The look of a page: light or dark, wide or narrow."""

STYLE = """
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1b2230; --faint: #5d6778;
  --line: #e2e5ea; --before: #97a1b2; --after: #1f6fe0; --good: #14793f; --doubt: #9a6200;
  --bad: #c62d2d }
@media (prefers-color-scheme: dark) { :root { --page: #11151c; --card: #1a202a; --ink: #e5e9f0;
  --faint: #9aa5b6; --line: #2c3441; --before: #6f7b8e; --after: #62a5ff; --good: #57cf8a;
  --doubt: #eab54e; --bad: #ff8080 } }
* { box-sizing: border-box }
body { max-width: 60rem; margin: 0 auto; padding: 2rem 1rem; background: var(--page);
  color: var(--ink); font: 15px/1.5 system-ui, sans-serif; font-variant-numeric: tabular-nums }
h1 { margin: 0 0 1rem; font-size: 1.6rem; line-height: 1.25 }
h2 { margin: 0 0 .5rem; font-size: 1.1rem }
h3 { margin: 1rem 0 .25rem; font-size: .95rem }
h1, p, li, summary, .name, .legend { overflow-wrap: anywhere }
p, ul { margin: .25rem 0 }
ul { padding-left: 1.2rem }
section, .tile { padding: 1rem 1.25rem; background: var(--card); border: 1px solid var(--line);
  border-radius: 10px }
section { margin-top: 1rem }
.tiles { display: flex; flex-wrap: wrap; gap: 1rem }
.tile { flex: 1 1 9rem; padding: .75rem 1.25rem }
.tile :first-child { white-space: nowrap }
.tile b { display: block; font-size: 1.35rem; line-height: 1.3 }
.faint, th { color: var(--faint); font-size: .9em; font-weight: normal }
.good b { color: var(--good) } .doubt b { color: var(--doubt) } .bad b { color: var(--bad) }
.alarm { margin: 0 0 1rem; border: 2px solid var(--bad) } .alarm h2 { color: var(--bad) }
.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: .3rem 0 .3rem 1rem; text-align: left }
th:first-child, td:first-child { padding-left: 0 }
td { border-top: 1px solid var(--line) }
.number { text-align: right; white-space: nowrap }
.word { white-space: nowrap }
.name { min-width: 6em }
.kind { padding-left: 1em }
.bars { width: 36%; min-width: 4rem }
.bar { height: 8px; margin: 2px 0; border-radius: 2px; background: currentColor }
.before { color: var(--before) } .after { color: var(--after) }
.key { display: inline-block; width: .7rem; height: .7rem; margin-right: .4rem; border-radius: 2px;
  background: currentColor }
.plot { display: grid; grid-template-columns: auto 1fr; gap: .5rem; margin-top: 1rem }
.scale, .ends { display: flex; justify-content: space-between }
.scale { flex-direction: column; margin: -.5em 0; line-height: 1; text-align: right }
.ends { grid-column: 2 }
svg { width: 100%; height: 13rem; overflow: visible }
path { fill: currentColor; fill-opacity: .16; stroke: currentColor; stroke-width: 1.5;
  vector-effect: non-scaling-stroke }
path.grid { color: var(--line); stroke-width: 1 }
details { padding: .3rem 0; border-top: 1px solid var(--line) }
summary { cursor: pointer }
@media (max-width: 36rem) { body { padding: 1rem .5rem; font-size: 13px }
  section, .tile { padding: .75rem } th, td { padding-left: .5rem } .tiles { gap: .5rem }
  table { font-size: 11.5px } .bars { width: 18%; min-width: 2.5rem } }
"""
